#include "tests/support/command.hpp"
#include "tests/support/compute_world.hpp"

#include <future>
#include <mutex>

namespace regroup::test {
namespace {

/// Keeps a world's log as "level rank text".
class journal {
public:
  config listen(config settings) {
    settings.log = [this](const log_record& record) {
      const std::scoped_lock lock{mutex_};
      text_ += std::string{name_of(record.level)} + ' ' + std::to_string(record.rank) +
               (record.from_worker ? " > " : " ") + record.text + '\n';
    };
    return settings;
  }

  bool gets(const std::string& part) {
    eventually([&] { return text().find(part) != std::string::npos; }, 30s);
    return mentions(text(), part);
  }

private:
  std::string text() {
    const std::scoped_lock lock{mutex_};
    return text_;
  }

  std::mutex mutex_;
  std::string text_;
};

TEST_CASE("the sink gets the world's life and what workers print, as clean lines", "[log]") {
  journal log;
  {
    const compute_world world{log.listen(test_config(2, engine_kind::direct))};
    world->call(world.named("print", 1, {std::uint64_t{2}}));
    CHECK(log.gets("info 1 > line 1 \\x1b\\xff\ninfo 1 > line 2 \\x1b\\xff\n"));
    world.refusal(world.named("crash"));
    world->call(await_ready{});
  }
  for (const char* part :
       {"info -1 starting: ranks 2", "warning 0 fault rank 0 generation 1 (died)",
        "info -1 the world was shut down"})
    CHECK(log.gets(part));
  const test_world broken{log.listen({.spares = -1})};
  CHECK(log.gets("error -1 spares is -1"));
}

TEST_CASE("a dead worker's last lines are in the error", "[log]") {
  const compute_world world{1, engine_kind::direct};
  world->call(world.named("print", 0, {std::uint64_t{20'000}}));
  const auto why = world.refusal(world.named("complain"));
  CHECK(why.code == errc::faulted);
  CHECK(mentions(why.cause, "line 20000 \\x1b\\xff | the weights are gone"));
  CHECK(why.cause.size() < 400);
}

TEST_CASE("a sink that blocks or throws holds up no request, and its losses are counted",
          "[log][metrics]") {
  auto settings = test_config(1, engine_kind::direct);
  auto unblock = std::make_unique<std::promise<void>>();
  settings.log = [gate = unblock->get_future().share()](const log_record&) { gate.get(); };
  compute_world world{settings};
  const auto guard = std::move(unblock); // a broken promise makes the sink throw
  const auto reads_zero = [&] {
    return to_prometheus(world->call(metrics{})).find("dropped_logs_total{world=\"default\"} 0") !=
           std::string::npos;
  };
  CHECK(reads_zero());
  world->call(world.named("print", 0, {std::uint64_t{20'000}}));
  CHECK(eventually([&] { return !reads_zero(); }));
  world.arm(0, point::before_launch, fault_kind::kill);
  world.check_working();
}

TEST_CASE("a sink that never returns holds up the exit only for fence_grace", "[log][local]") {
  auto settings = test_config(1, engine_kind::direct);
  std::promise<void> unblock;
  const auto calls = std::make_shared<std::atomic<int>>();
  settings.fence_grace = 100ms;
  settings.log = [calls, gate = unblock.get_future().share()](const log_record&) {
    ++*calls;
    gate.get();
  };
  test_world{std::exchange(settings, {})}.check_working();
  unblock.set_value();
  CHECK(eventually([&] { return calls.use_count() == 1; }));
  CHECK(*calls == 1); // the rest is dropped
}

TEST_CASE("a profiler sees a range for each piece of work", "[log]") {
  if (!inspect_machine()->built_with_cuda) {
    skip("NVTX comes with the CUDA Toolkit");
    return;
  }
  journal log;
  auto settings = log.listen(test_config(1, EACH_ENGINE));
  settings.worker_environment = {"NVTX_INJECTION64_PATH=" + program_path("regroup-test-nvtx.so")};
  compute_world world{settings};
  world->call(world.named("count", 0, {}, {.tag = 41}));
  CHECK(log.gets("range count 41\n"));
  world.check_working();
  if (on_gpu())
    CHECK(log.gets(settings.engine == engine_kind::nccl ? "range all_reduce" : "range segments"));
}

TEST_CASE("the flag --trace writes slices that pair up, with the fault among them",
          "[log][command]") {
  const temp_folder folder;
  REQUIRE(run_command({"demo", "--trace", folder / "trace.json"}).status == 0);
  const auto trace = nlohmann::json::parse(read_file(folder / "trace.json"));
  std::map<int, std::vector<nlohmann::json>> open;
  std::map<std::string, int> names;
  bool nested = true;
  for (const auto& each : trace.at("traceEvents")) {
    if (each.at("ph") == "b") {
      open[each.at("id")].push_back(each);
    } else if (each.at("ph") == "e") {
      auto& stack = open.at(each.at("id"));
      nested &= stack.at(stack.size() - 1).at("name") == each.at("name") &&
                stack.back().at("ts") <= each.at("ts");
      stack.pop_back();
      continue;
    }
    ++names[each.at("name")];
  }
  CHECK(nested);
  CHECK(std::ranges::all_of(open, [](const auto& each) { return each.second.empty(); }));
  CHECK(names["all_reduce"] == 120);
  CHECK(names["replayed"] >= 1);
  CHECK(names["fault"] >= 1);
  CHECK(count_entries(folder.path()) == 1);
  CHECK(mentions(run_command({"demo", "--trace", folder / "no/file"}).err, "cannot be written"));
}

} // namespace
} // namespace regroup::test
