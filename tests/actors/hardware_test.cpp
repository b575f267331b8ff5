// Machines that no test can have, through tests/support/stand_in_driver.cpp.

#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"
#include "tools/check/stream_trial.hpp"

#include <nlohmann/json.hpp>

#include <csignal>
#include <filesystem>

namespace regroup::test {
namespace {

constexpr const char* one_card = "17 90 0 0";
constexpr const char* ecc_error = "214";
constexpr const char* launch_failure = "719";

class simulated_machine {
public:
  /// Each line of `gpus` has a UUID's first byte, a capability, a compute mode and whether MPS is
  /// on.
  explicit simulated_machine(const std::string& gpus = one_card) {
    for (const char* name : {"libcuda.so.1", "libnccl.so.2", "libnvidia-ml.so.1"})
      std::filesystem::create_symlink(program_path("regroup-test-driver.so"), folder_ / name);
    set("gpus", gpus);
    set("driver", "99000");
    set("nccl", "22703");
  }

  /// Skips the test if it returns false.
  static bool available() {
    static const bool built = inspect_machine().value().built_with_cuda;
    if (!built)
      skip("it needs a build with CUDA");
    return built;
  }

  void set(const char* file, const std::string& text) const {
    write_file(folder_ / "draft", text);
    std::filesystem::rename(folder_ / "draft", folder_ / file);
  }

  std::ptrdiff_t graphs() const {
    const auto history = read_file(folder_ / "graphs");
    return std::ranges::count(history, '+') - std::ranges::count(history, '-');
  }

  std::vector<std::string> environment() const {
    return {"LD_LIBRARY_PATH=" + folder_.path().string(),
            "STAND_IN_DRIVER=" + folder_.path().string()};
  }

  config settings(int ranks) const {
    return {.ranks = ranks,
            .backend = backend_kind::cuda,
            .share_gpus = true,
            .timeout = 80s,
            .max_restarts = 1,
            .worker_environment = environment()};
  }

  std::string doctor(bool as_json = false) const {
    std::vector<std::string> words{program_path("regroup"), "doctor"};
    if (as_json)
      words.emplace_back("--json");
    const auto run = subprocess{words, environment()}.wait();
    return as_json ? run.out : run.out + run.err;
  }

private:
  temp_folder folder_;
};

std::string why_it_cannot_start(const config& settings) {
  const test_world world{settings};
  const auto why = world.refusal(await_ready{});
  CHECK(why.code == errc::start_failed);
  return why.cause;
}

/// All ranks are down with their memory lost, and come back with it once they are revived.
void check_memory_lost(test_world& world, const filled& before, std::string_view cause) {
  for (const auto rank : world.everyone()) {
    REQUIRE(eventually([&] { return world.device(rank).state == device_state::down; }));
    CHECK(mentions(world.device(rank).down_cause, cause));
  }
  for (const auto rank : world.everyone())
    world.ask_device(rank, revive{}).get().value();
  REQUIRE(eventually([&] { return world.status().state == world_state::ready; }));
  for (std::size_t rank = 0; rank < before.buffers.size(); ++rank) {
    CHECK(world.refusal(download{before.buffers[rank]}).code == errc::data_lost);
    world->call(upload{before.buffers[rank], before.data[rank]});
  }
  world->call(all_reduce{before.buffers});
  world.check_reduced(op::sum, before.data, before.buffers);
}

TEST_CASE("an old NCCL, an old driver and a card with no image are refused by name", "[hardware]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine{"17 70 0 0\n18 120 0 0"};
  auto settings = machine.settings(1);
  CHECK(mentions(why_it_cannot_start(settings), "GPU 0 (Stand-in) cannot be used, as it is sm_70"));
  settings.devices = {1};
  machine.set("nccl", "22702");
  test_world{settings}.check_working(); // the direct engine needs no NCCL
  settings.engine = engine_kind::nccl;
  CHECK(mentions(why_it_cannot_start(settings), "NCCL 2.27.2 is too old: install 2.27.3"));
  CHECK(mentions(machine.doctor(true), "NCCL 2.27.2 is too old"));
  machine.set("driver", "12020");
  CHECK(mentions(why_it_cannot_start(settings), "the driver is for CUDA 12.2, which is too old"));
  CHECK(mentions(machine.doctor(), "the driver is for CUDA 12.2, which is too old"));
}

TEST_CASE("a rank keeps its GPU when the GPUs are numbered anew", "[hardware]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine{"17 90 0 0\n18 90 0 0"};
  auto settings = machine.settings(1);
  settings.spares = 0;
  settings.device_uuids = {"GPU-12000000-0000"};
  test_world world{settings};
  const task device{world->call(load_library{program_path("regroup-test-tasks.so")})["device"]};
  CHECK(world->call(device).returned.at(0) == "1");
  machine.set("gpus", "18 90 0 0\n17 90 0 0");
  world.ask_device(0, rebuild_context{}).get().value();
  CHECK(world->call(device).returned.at(0) == "0");

  const auto in = world.fill(dtype::u32, 1000);
  machine.set("gpus", "17 90 0 0");
  world.signal(0, SIGKILL);
  REQUIRE(eventually([&] { return world.device(0).state == device_state::down; }));
  machine.set("gpus", "18 90 0 0");
  check_memory_lost(world, in, "GPU-12000000-0000-0000-0000-000000000000 is not among");
}

TEST_CASE("an ECC error or a lost GPU loses its ranks' memory, and blames no request",
          "[hardware]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine;
  test_nodes nodes{0};
  auto settings = machine.settings(2);
  if (GENERATE(false, true)) {
    auto launcher = std::exchange(settings.worker_environment, {});
    launcher.insert(launcher.begin(), "env");
    nodes.add(launcher);
    settings.nodes = {nodes.address(0)};
    settings.certs = nodes.certs();
  }
  test_world world{settings};
  const auto library = world->call(load_library{program_path("regroup-test-tasks.so")});
  const auto in = world.fill(dtype::u32, 1000);
  const auto kept = world->call(allocate_host{1, dtype::u32, 1000});
  std::ranges::copy(in.data[1].bytes(), kept.data().begin());
  world.await_spares();

  const bool fell_off_the_bus = GENERATE(false, true);
  if (fell_off_the_bus)
    machine.set("lost", "");
  machine.set("fault", fell_off_the_bus ? launch_failure : ecc_error);
  const auto why =
      world.refusal(task{library["echo"], 1, {}, {.replayable = GENERATE(false, true)}});
  CHECK(why.code == errc::rank_down);
  check_memory_lost(world, in, fell_off_the_bus ? "GPU was lost" : "ECC_UNCORRECTABLE");
  CHECK(std::ranges::equal(kept.data(), in.data[1].bytes()));
}

TEST_CASE("a worker that hangs while it reserves lost memory anew is replaced", "[hardware]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine;
  auto settings = machine.settings(1);
  settings.start_limit = 5s;
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 1000);
  machine.set("fault", ecc_error);
  CHECK(world.refusal(download{in.buffers[0]}).code == errc::rank_down);
  machine.set("stall", "1");
  world.ask_device(0, revive{}).get().value();
  const int hung = world.device(0).pid;
  CHECK(eventually([&] { return process_state(hung) == 0; })); // with no message to wake the world
  machine.set("stall", "0");
  world.check_working();
}

TEST_CASE("a launch that fails on a sound GPU is its request's fault, and loses nothing",
          "[hardware]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine{GENERATE(as<std::string>{}, one_card, "17 90 3 1")};
  test_world world{machine.settings(2)};
  const auto library = world->call(load_library{program_path("regroup-test-tasks.so")});
  const auto in = world.fill(dtype::u32, 1000);
  machine.set("fault", launch_failure);
  CHECK(world.refusal(task{library["echo"], 1}).code == errc::faulted);
  world.check_unchanged(in);
}

TEST_CASE("in exclusive-process mode a rank has one worker at a time", "[hardware]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine{"17 90 3 0"};
  CHECK(mentions(why_it_cannot_start(machine.settings(2)), "exclusive-process mode"));
  CHECK(mentions(machine.doctor(), "there are no spares"));
  test_world world{machine.settings(1)};
  world->call(await_ready{.spares = true});
  const auto in = world.fill(dtype::u32, 1000);
  world.signal(0, SIGKILL);
  world.check_unchanged(in);
  const auto seen = world.status();
  CHECK(seen.placement.spares == 0);
  CHECK(mentions(seen.placement.caveats.at(0), "exclusive-process mode"));
  CHECK(std::ranges::none_of(world->call(dump_flight{}).events, &event::spare));
}

TEST_CASE("under MPS a kill loses memory only if the worker had work in hand", "[hardware]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine{"17 90 3 1"};
  CHECK(nlohmann::json::parse(machine.doctor(true)).at("caveats").size() == 2);
  test_world world{machine.settings(2)};
  const auto in = world.fill(dtype::u32, 1000);
  CHECK(world.status().placement.spares == 0);
  world.signal(1, SIGKILL);
  REQUIRE(eventually([&] { return world.device(1).generation == 2; }));
  world.check_unchanged(in);

  world.arm(0, point::in_flight, fault_kind::kill);
  CHECK(world.refusal(all_reduce{in.buffers}).code == errc::rank_down);
  check_memory_lost(world, in, "under MPS");
}

TEST_CASE("graphs are cut, updated and rebuilt round what they cannot hold", "[hardware][graphs]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine;
  test_world world{machine.settings(1)};
  const auto sum = world->call(allocate{0, dtype::u32, 2});
  const auto one = world.fill(dtype::u32, 1).buffers[0];
  const auto target = slice(sum, value_parameter{1}, 1);
  std::vector<sequence::step> steps{fill{one, 1U}, fill{sum, 0U}};
  steps.resize(90, axpy{value_parameter{0}, one, sum.slice(0, 1)});
  steps[30] = into_reply(sum.slice(0, 1));
  // Where this is in place, it has no kernel.
  steps.insert(steps.end(), {all_reduce{{sum.slice(0, 1)}, op::sum, {target}}, into_reply(sum)});
  const sequence step{steps};
  for (std::uint32_t run = 0; run < 6; ++run) {
    if (run == 4) {
      world->call(await_ready{.spares = true});
      world.arm(0, point::before_commit, fault_kind::kill);
    }
    const auto reply = world->call(run_sequence{step, {}, {run, run % 2}});
    const std::array due{28 * run, 87 * run, run % 2 * 87 * run};
    CHECK(std::ranges::equal(std::as_bytes(std::span{reply.returned.at(0)}),
                             std::as_bytes(std::span{due})));
    CHECK(reply.graph_steps == (run == 0 ? 0U : 90U));
  }
}

TEST_CASE("graphs go with their sequence, in spares too", "[hardware][graphs]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine;
  test_world world{machine.settings(1)};
  world->call(await_ready{.spares = true});
  {
    const auto run = all_of({fill{world->call(allocate{0, dtype::u32, 1}), 1U}});
    world->call(run);
    CHECK(world->call(run).graph_steps == 1);
    CHECK(eventually([&] { return machine.graphs() == 2; }));
  }
  CHECK(eventually([&] { return machine.graphs() == 0; }));
}

TEST_CASE("a resident kernel that keeps leaving is started again where it left off",
          "[hardware][resident]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine;
  test_world world{machine.settings(2)};
  CHECK(try_stream(world.front(), world.random(), [&] { world.signal(0, SIGKILL); }).empty());
  CHECK(world.status().resident_requests != 0);
}

TEST_CASE("a collective whose memory the GPU cannot map is refused", "[hardware][limits]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine;
  test_world world{machine.settings(2)};
  const auto in = world.fill(dtype::u32, 1000);
  machine.set("full", "1");
  const auto why = world.refusal(all_reduce{in.buffers});
  CHECK(why.code == errc::out_of_memory);
  CHECK(why.effect == effect::rolled_back);
  machine.set("full", "0");
  world->call(all_reduce{in.buffers});
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(world.casualties().empty());
}

TEST_CASE("work whose launch finds the GPU full is run again", "[hardware][limits]") {
  if (!simulated_machine::available())
    return;
  const simulated_machine machine;
  test_world world{machine.settings(2)};
  const auto earlier = world.fill(dtype::u32, 1000);
  const auto small = world.fill(dtype::u32, 1000);
  world->call(all_reduce{earlier.buffers});
  buffer_list in_new_arenas;
  for (const auto& large : world.fill(dtype::u32, 3'000'000).buffers)
    in_new_arenas.push_back(large.slice(0, 1000));
  world->call(await_ready{.spares = true});

  // The second finds no room for its mappings, and so the first is launched to make some.
  machine.set("full", "2");
  world.signal(0, SIGSTOP);
  world.signal(1, SIGSTOP);
  const auto first = world->submit(all_reduce{small.buffers});
  const auto second = world->submit(all_reduce{in_new_arenas, op::sum, earlier.buffers});
  world.status();
  world.signal(0, SIGCONT);
  world.signal(1, SIGCONT);
  CHECK(first.get());
  CHECK(second.get());
  world.check_reduced(op::sum, small.data, small.buffers);
  CHECK(world.casualties().size() == 1);
}

} // namespace
} // namespace regroup::test
