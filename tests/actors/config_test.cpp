#include "tests/support/command.hpp"
#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <sstream>

namespace regroup::test {
namespace {

result<config> through_caf(const std::string& file, std::vector<std::string> flags = {}) {
  caf::actor_system_config settings;
  add_options(settings);
  std::istringstream source{file};
  if (const auto problem = settings.parse(std::move(flags), source))
    return failure{.cause = to_string(problem)};
  return read_config(settings, {.max_replays = 77});
}

result<config> from_file(const std::string& content) {
  const temp_folder folder;
  write_file(folder / "service.conf", content);
  return load_config(folder / "service.conf");
}

TEST_CASE("nodes are a list, or one text with commas", "[config]") {
  const std::string rest = " ranks = 2 \n certs = \"tls\" \n node-timeout = 3s \n }\n";
  for (const auto& read : {from_file("regroup { nodes = [\"a:1\", \"[::1]:2\"] \n" + rest),
                           through_caf("regroup {" + rest, {"--regroup.nodes=a:1,[::1]:2"})})
    CHECK(std::tuple{read->nodes, read->certs, read->node_timeout} ==
          std::tuple{std::vector<std::string>{"a:1", "[::1]:2"}, "tls", 3s});
}

TEST_CASE("every key reaches its field, and flags win over the file", "[config]") {
  const auto read = through_caf(R"(regroup {
      version = 1
      name = "größe"
      ranks = 3
      backend = "cuda"
      engine = 'nccl'
      devices = [1, 0]
      share-gpus = true
      isolation = "process"
      timeout = 1500ms
      run-limit = 100min
      start-limit = "0.5s"
      fence-grace = 4s
      stop-grace = 5us
      max-restarts = 6
      restart-window = "1h"
      on-rank-loss = "shrink"
      recovery = "standby"
      revive-after = 2s
      spares = 2
      flight-records = 8
      flight-file = "f.json"
      trace-file = "t.json"
      max-open-requests = 9
      max-staged-bytes = "10KiB"
      scratch-limit = "11GiB"
      memory-limit = 12000000000
      host-buffer-limit = 0
      arena-idle-limit = 14s
      worker-path = "/w"
      worker-environment = ["A=1,2", "B="]
    }
  )",
                                {"--regroup.ranks=4"})
                        .value();
  CHECK(
      std::tuple{read.name, read.ranks, read.backend, read.engine, read.devices, read.share_gpus} ==
      std::tuple{"größe", 4, backend_kind::cuda, engine_kind::nccl, std::vector{1, 0}, true});
  CHECK(std::tuple{read.timeout, read.run_limit, read.start_limit, read.fence_grace,
                   read.stop_grace, read.restart_window,
                   read.arena_idle_limit} == std::tuple{1500ms, 100min, 500ms, 4s, 5us, 1h, 14s});
  CHECK(std::tuple{read.max_restarts, read.on_rank_loss, read.max_replays, read.spares} ==
        std::tuple{6, loss_policy::shrink, 77, 2});
  CHECK(std::tuple{read.recovery, read.revive_after} == std::tuple{recovery_policy::standby, 2s});
  CHECK(std::vector{read.flight_records, read.max_open_requests, read.max_staged_bytes,
                    read.scratch_limit, read.memory_limit, read.host_buffer_limit} ==
        std::vector<std::size_t>{8, 9, 10'240, 11ULL << 30U, 12'000'000'000, 0});
  CHECK(std::tuple{read.flight_file, read.trace_file, read.worker_path} ==
        std::tuple{"f.json", "t.json", "/w"});
  CHECK(read.worker_environment == std::vector<std::string>{"A=1,2", "B="});

  const auto flagged =
      through_caf("", {"--regroup.isolation=thread", "--regroup.devices=2,3",
                       "--regroup.share-gpus", "--regroup.timeout=250ms", "--regroup.name=007",
                       "--regroup.max-replays=1", "--regroup.memory-limit=2GiB"})
          .value();
  CHECK(std::tuple{flagged.isolation, flagged.devices, flagged.share_gpus, flagged.timeout,
                   flagged.name, flagged.max_replays, flagged.memory_limit} ==
        std::tuple{isolation_kind::thread, std::vector{2, 3}, true, 250ms, "007", 1, 2ULL << 30U});
}

TEST_CASE("an unknown key or an impossible value is named", "[config]") {
  const auto [line, cause] = GENERATE(table<std::string, const char*>({
      {"rnaks = 2", R"(no key "rnaks")"},
      {"max_restarts = 2", "write max-restarts"},
      {"ranks = 0", "regroup.ranks is 0, and must be from 1"},
      {R"(ranks = "two")", R"(regroup.ranks is "two", and must be a whole number)"},
      {"ranks = 2.5", "regroup.ranks is"},
      {"ranks = 4294967298", "regroup.ranks is"},
      {"ranks = [2]", "a single value"},
      {"timeout = 30", "with its unit"},
      {R"(timeout = "1e30s")", "below 100 years"},
      {"run-limit = 0s", "regroup.run-limit is 0 s"},
      {R"(engine = "mpi")", "one of auto, nccl, gloo, direct"},
      {"share-gpus = 1", "true or false"},
      {"memory-limit = -1", "regroup.memory-limit is"},
      {R"(memory-limit = "99999999999TiB")", "regroup.memory-limit is"},
      {R"(devices = "a")", "regroup.devices is"},
      {"version = 2\n nodes = 1", "regroup.version is \"2\", and must be 1"},
  }));
  const auto file = "regroup {\n" + line + "\n}\n";
  for (const auto& read : {through_caf(file), from_file(file)}) {
    REQUIRE_FALSE(read);
    CHECK(mentions(read.error().cause, cause));
  }
}

TEST_CASE("a file is read however it was saved, and a broken one is refused", "[config]") {
  std::string wide = "\xff\xfe";
  for (const char letter : std::string_view{"regroup { ranks = 5 }"})
    wide += {letter, '\0'};
  for (const auto& file : std::vector<std::string>{
           "\xef\xbb\xbfregroup {\r\n\tranks = 5\r\n}", "regroup {\rranks = 5\r}\r", wide,
           "# ours\nother { a = 1 }\nregroup {\n  ranks = 5 # of 8\n}\n",
           R"(regroup { name = "\";#", ranks = 5 } ; a " // b)"}) {
    CAPTURE(file);
    CHECK(from_file(file).value().ranks == 5);
  }
  CHECK(mentions(from_file("\n\nregroup { ranks = = }").error().cause, "line"));
  CHECK(mentions(from_file("regroup {\n ranks = 5\n").error().cause, "never closed"));
  CHECK(mentions(from_file("ranks = 5").error().cause, "no section regroup"));
  std::string deep = "a = ";
  while (deep.size() < 500'000)
    deep += R"(["]",)";
  CHECK(mentions(from_file(deep).error().cause, "nest"));
  CHECK(mentions(load_config("/dev/zero").error().cause, "larger than"));
  CHECK(mentions(load_config("/no/such").error().cause, "No such file"));
  CHECK(mentions(through_caf("", {"--regroup.rnaks=2"}).error().cause, "rnaks"));
}

TEST_CASE("a file may spell values as the manual does, and hold any text", "[config]") {
  const std::string dots(5000, '.');
  std::string others = "other {\n";
  for (int i = 0; i < 2000; ++i)
    others += "  list" + std::to_string(i) + " = [0.5]\n";
  const auto read =
      from_file(others + "}\nregroup {\n node-timeout = 1.5s\n stop-grace=0.25s # 1.5s\n" +
                "memory-limit = 20GiB\n name = \"1.5s\"\n worker-path = \"" + dots +
                "[{\"\n device-uuids = [\"GPU-7f3a\"]\n share-over-sockets = true\n}")
          .value();
  CHECK(std::tuple{read.node_timeout, read.stop_grace, read.memory_limit, read.name} ==
        std::tuple{1500ms, 250ms, 20ULL << 30U, "1.5s"});
  CHECK(read.worker_path == dots + "[{");
  CHECK(read.device_uuids == std::vector<std::string>{"GPU-7f3a"});
  CHECK(read.share_over_sockets);

  std::string key = "a";
  while (key.size() < 200'000)
    key += ".a";
  for (const auto& deep : {key + " = 1", key + " { }", '"' + key + "\" = 1", '[' + key + ']',
                           "a = ['\"', " + std::string(200'000, '[')})
    CHECK(mentions(from_file(deep).error().cause, "nest"));
}

TEST_CASE("the command takes a config file, under its flags", "[config][command]") {
  const temp_folder folder;
  write_file(folder / "c", R"(regroup { ranks = 1, engine = "direct", isolation = "thread" })");
  const auto run =
      run_command({"demo", "--json", "--isolation", "process", "--config", folder / "c"});
  const auto report = nlohmann::json::parse(run.out);
  CHECK(report.at("ranks") == 1);
  CHECK(report.at("engine") == "direct");
  CHECK(report.at("isolation") == "process");
  CHECK(run_command({"doctor", "--config", folder / "none"}).status == 2);
  CHECK(run_command({"--version"}).out == "regroup " + std::string{version()} + '\n');
}

} // namespace
} // namespace regroup::test
