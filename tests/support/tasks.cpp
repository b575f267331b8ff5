// A task library whose tasks report what they are given, or misbehave. None touches a GPU's memory
// from the CPU, so all run on both backends.

#include <regroup/task.h>

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>

namespace {

struct state {
  int rank = 0;
  int calls = 0;
};

int answer(const regroup_call* call, const std::string& text) {
  call->reply(call, text.data(), text.size());
  return 0;
}

std::uint64_t number_in(const regroup_call* call) {
  std::uint64_t number = 0;
  std::memcpy(&number, call->arguments, sizeof number);
  return number;
}

void log(const std::string& line) {
  if (const char* path = ::secure_getenv("TEST_TASKS_LOG"))
    std::ofstream{path, std::ios::app} << line + '\n';
}

int set_up(const regroup_call* call, void** made) {
  if (::secure_getenv("TEST_TASKS_REFUSE") != nullptr)
    return call->fail(call, "no licence");
  if (::secure_getenv("TEST_TASKS_CRASH") != nullptr)
    static_cast<void>(std::raise(SIGSEGV));
  if (const char* gate = ::secure_getenv("TEST_TASKS_GATE");
      gate != nullptr && std::filesystem::exists(gate)) {
    log("at the gate");
    while (std::filesystem::exists(gate))
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  *made = new state{call->rank};
  log("up " + std::to_string(call->rank));
  return 0;
}

void tear_down(void* made) {
  log("down " + std::to_string(static_cast<state*>(made)->rank));
  delete static_cast<state*>(made);
}

int describe(const regroup_call* call) {
  auto text = "rank " + std::to_string(call->rank) + ", member " + std::to_string(call->member) +
              " of " + std::to_string(call->members);
  for (const auto& each : std::span{call->buffers, call->buffer_count})
    text += ", " + std::to_string(each.count) + (each.type == REGROUP_F32 ? " f32" : " other");
  return answer(call, text + (call->communicator != nullptr ? ", with NCCL" : ""));
}

/// Sums its buffer in place, twice, or on the rank that it is given fails instead.
int sum_twice(const regroup_call* call) {
  if (number_in(call) == static_cast<std::uint64_t>(call->rank))
    return call->fail(call, "not on this rank");
  using all_reduce = int (*)(const void*, void*, std::size_t, int, int, void*, void*);
  const auto reduce = reinterpret_cast<all_reduce>(
      ::dlsym(::dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), "ncclAllReduce"));
  constexpr int nccl_uint32 = 3;
  const auto& [data, count, type] = call->buffers[0];
  const auto once = [&] {
    return call->await_nccl(
        call, reduce(data, data, count, nccl_uint32, 0, call->communicator, call->stream));
  };
  return once() != 0 ? 1 : once();
}

/// The child stops itself, in a session of its own if it is given 1.
int fork_child(const regroup_call* call) {
  const int child = ::fork();
  if (child != 0)
    return answer(call, std::to_string(child));
  if (number_in(call) == 1)
    ::setsid();
  // The kernel hangs up on a stopped process whose group is orphaned, which would end it anyway.
  static_cast<void>(std::signal(SIGHUP, SIG_IGN));
  for (;;)
    static_cast<void>(std::raise(SIGSTOP));
}

/// A stack that cannot be had fails a thread as `ulimit -u` does, from which root is exempt.
int allow_threads(const regroup_call* call) {
  pthread_attr_t defaults;
  ::pthread_attr_init(&defaults);
  ::pthread_attr_setstacksize(&defaults, std::size_t{1} << (number_in(call) != 0 ? 23U : 60U));
  return ::pthread_setattr_default_np(&defaults);
}

/// Sets a word at the address that it is given.
int write_at(const regroup_call* call) {
  if (call->device < 0) {
    *std::bit_cast<std::uint32_t*>(number_in(call)) = ~0U;
    return 0;
  }
  using set_words = int (*)(std::uint64_t, unsigned, std::size_t, void*);
  const auto set = reinterpret_cast<set_words>(
      ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "cuMemsetD32Async"));
  return set(number_in(call), ~0U, 1, call->stream);
}

constexpr auto tasks = std::to_array<regroup_task>({
    {"describe", describe},
    {"sum_twice", sum_twice},
    {"echo",
     [](const regroup_call* call) {
       return answer(call, {static_cast<const char*>(call->arguments), call->argument_bytes});
     }},
    {"flood",
     [](const regroup_call* call) { return answer(call, std::string(number_in(call), 'x')); }},
    {"count",
     [](const regroup_call* call) {
       return answer(call, std::to_string(++static_cast<state*>(call->state)->calls));
     }},
    {"refuse", [](const regroup_call* call) { return call->fail(call, "the \"input\" is bad"); }},
    {"throw", [](const regroup_call*) -> int { throw std::runtime_error{"out of range"}; }},
    {"crash", [](const regroup_call*) { return std::raise(SIGSEGV); }},
    {"print",
     [](const regroup_call* call) {
       for (std::uint64_t line = 1; line <= number_in(call); ++line)
         std::cout << "line " + std::to_string(line) + " \x1b\xff\n";
       return 0;
     }},
    {"complain",
     [](const regroup_call*) {
       std::cerr << "the weights are gone\n";
       return std::raise(SIGSEGV);
     }},
    {"hang",
     [](const regroup_call*) {
       std::this_thread::sleep_for(std::chrono::minutes{10});
       return 0;
     }},
    {"address",
     [](const regroup_call* call) {
       return answer(call, std::to_string(std::bit_cast<std::uint64_t>(call->buffers[0].data)));
     }},
    {"write_at", write_at},
    {"fork", fork_child},
    {"allow_threads", allow_threads},
    {"device", [](const regroup_call* call) { return answer(call, std::to_string(call->device)); }},
    {"surroundings",
     [](const regroup_call* call) {
       return answer(call, ::secure_getenv("TEST_TASKS_SETTING") +
                               (" in " + std::filesystem::current_path().string()));
     }},
});

} // namespace

const regroup_library* regroup_tasks() {
  static const regroup_library library{::secure_getenv("TEST_TASKS_NEWER") != nullptr
                                           ? REGROUP_TASK_VERSION + 1U
                                           : REGROUP_TASK_VERSION,
                                       tasks.data(), tasks.size(), set_up, tear_down};
  return &library;
}
