-- For wrk, with one connection in each thread. Checks each reply of example-http_service with two
-- ranks, and writes when it was asked for, how long it took and whether it was right.

local ffi = require("ffi")
ffi.cdef("int clock_gettime(int, int64_t*);")

local function now()
  local time = ffi.new("int64_t[2]")
  ffi.C.clock_gettime(1, time)
  return tonumber(time[0]) + tonumber(time[1]) * 1e-9
end

local threads = 0
function setup(thread)
  threads = threads + 1
  thread:set("number", threads)
end

local log, x, asked

function init(arguments)
  log = io.open(arguments[1] .. "/" .. number, "w")
  math.randomseed(number)
end

function request()
  x, asked = math.random(1e9), now()
  return wrk.format(nil, "/sum?x=" .. x)
end

function response(status, _, body)
  local right = status == 200 and tonumber(body) == 2 * x + 1
  log:write(string.format("%.6f %.6f %d\n", asked, now() - asked, right and 1 or 0))
end
