// A world whose ranks are on nodes, and what becomes of it when they go.

#include "tests/support/compute_world.hpp"
#include "tests/support/test_nodes.hpp"

#include <regroup/regroup.hpp>

#include <caf/scoped_actor.hpp>

#include <csignal>

namespace regroup::test {
namespace {

bool has_state(const test_world& world, rank_id rank, device_state state) {
  return eventually([&] { return world.device(rank).state == state; });
}

TEST_CASE("nodes start in any order, and keep nothing of a world that has ended", "[nodes]") {
  test_nodes nodes{2};
  const auto descriptors = [&] {
    return count_entries("/proc/" + std::to_string(nodes[0].pid()) + "/fd");
  };
  const auto idle = descriptors();
  nodes[1].kill();
  test_world world{nodes.settings(3)};
  const auto early = world->submit(allocate{2, dtype::u8, 1});
  REQUIRE(eventually([&] {
    const auto now = world.status().nodes;
    return now[0].connected && !now[1].problem.empty();
  }));
  CHECK(mentions(world.status().nodes[1].problem, "refused"));
  CHECK_FALSE(early.ready());
  nodes[1].start();
  CHECK(early.get());
  world.check_working();

  const auto now = world.status();
  CHECK(now.placement.nodes == std::vector{0, 0, 1});
  CHECK(std::ranges::count(nodes[1].workers(), now.devices[2].pid) == 1);
  CHECK(now.memory[2].device_total_bytes != 0);
  world->call(shutdown{});
  CHECK(nodes[0].workers().empty());
  CHECK(eventually([&] { return descriptors() == idle; }));
}

TEST_CASE("transfers of any size reach a node, from host buffers too", "[nodes]") {
  const test_nodes nodes{1};
  auto settings = nodes.settings(1);
  settings.engine = engine_kind::automatic;
  test_world world{settings};
  for (const std::size_t bytes : {0UL, 1UL, (mib / 4) - 1, mib / 4, (40 * mib) + 3}) {
    CAPTURE(bytes);
    const auto in = world.fill(dtype::u8, bytes);
    world.check_unchanged(in);
    const auto first = world->call(allocate_host{0, dtype::u8, bytes + 3}).slice(3, bytes);
    const auto second = world->call(allocate_host{0, dtype::u8, bytes});
    CHECK(std::cmp_equal(std::ranges::count(second.data(), std::byte{}), bytes));
    const auto back = world->call(allocate{0, dtype::u8, bytes + 1}).slice(1, bytes);
    world->submit(copy{in.buffers[0], first});
    world->submit(copy{first, second});
    world->submit(copy{second, back});
    CHECK(same_bits(world.read(back), in.data[0]));
    CHECK(world->submit(lease{second}).get());
    CHECK(world.refusal(lease{back}).code == errc::unsupported);
  }
  // Code that takes several messages gets as far as the worker.
  CHECK(world.refusal(load_module{std::string(5 * mib, 'x')}).code ==
        (on_gpu() ? errc::load_failed : errc::unsupported));
  const auto large = world.fill(dtype::u8, 5 * mib);
  world.arm(0, point::in_transfer, fault_kind::kill);
  world.check_unchanged(large);
  CHECK(world.casualties() == std::vector<std::string>{"rank 0 died"});
}

TEST_CASE("a node absorbs the death of a worker or a supervisor, and loses no data", "[nodes]") {
  const test_nodes nodes{2};
  auto settings = nodes.settings(2);
  settings.max_restarts = 2;
  test_world world{settings};
  const auto kept = world.fill(dtype::u32, 1000);
  for (const auto& fault : std::vector<testing::fault>{
           {fault_kind::kill, 1, point::in_flight},
           {fault_kind::actor_crash, 0, point::after_commit},
           {.what = fault_kind::actor_crash, .rank = 0, .actor = testing::supervisor::device}}) {
    const auto in = world.fill(dtype::i32, 100'000);
    const auto id = world.faults().inject(fault);
    CHECK(world->call(all_reduce{in.buffers}).attempts > 1);
    CHECK(world.faults().await(id).rank == fault.rank);
    world.check_reduced(op::sum, in.data, in.buffers);
  }

  const auto device = world->call(get_device{1});
  const caf::scoped_actor listener{world.system()};
  CHECK(world.actor_client().submit(device, watch{listener->address()}).get()->generation == 2);
  CHECK(world.actor_client().submit(device, rebuild_context{}).get()->generation == 3);
  for (const auto state : {device_state::starting, device_state::up})
    listener->receive([&](const device_status& news) { CHECK(news.state == state); });

  world.arm(1, point::before_launch, fault_kind::kill, 2);
  CHECK(mentions(world.refusal(all_reduce{kept.buffers}).cause, "restart budget"));
  CHECK(world.actor_client().submit(device, revive{}).get()->generation == 5);
  world.check_unchanged(kept);
  CHECK(world.status().nodes[1].incarnation == 1);
}

TEST_CASE("a node that is killed or frozen loses its buffers alone, and comes back", "[nodes]") {
  const bool frozen = GENERATE(false, true);
  const auto at = GENERATE(point::before_launch, point::after_commit);
  CAPTURE(frozen, at);
  test_nodes nodes{2};
  compute_world world{nodes.settings(2)};
  const auto in = world.fill(dtype::u32, 1000);
  const auto other = world.fill(dtype::u32, 3 * mib);
  const auto hold = world.faults().hold(at, 0, 1);
  const auto open = world->submit(all_reduce{in.buffers});
  world.faults().await(hold);
  const auto old_workers = nodes[1].workers();
  frozen ? nodes[1].signal(SIGSTOP) : nodes[1].kill();

  const auto why = test_world::failure_in(open);
  world.faults().release(hold);
  CHECK(std::pair{why.code, why.rank} == std::pair{errc::rank_down, 1});
  CHECK(mentions(why.cause, frozen ? "silent" : nodes.address(1)));
  CHECK(why.effect == (at == point::after_commit ? effect::committed : effect::rolled_back));
  if (at == point::after_commit)
    world.check_reduced(op::sum, in.data, {in.buffers[0]});
  else
    CHECK(same_bits(world.read(in.buffers[0]), in.data[0]));
  CHECK(world.refusal(download{other.buffers[1]}).code == errc::rank_down);
  CHECK(world.casualties() == std::vector<std::string>{"rank 1 node_lost"});
  CHECK_FALSE(world->call(health{}).ready);
  CHECK(eventually([&] { return world.status().memory[1].scratch_bytes == 0; }));

  frozen ? nodes[1].signal(SIGCONT) : nodes[1].start();
  REQUIRE(has_state(world, 1, device_state::up));
  CHECK(world.status().nodes[1].incarnation == 2);
  for (const int pid : old_workers)
    CHECK(eventually([&] { return process_state(pid) == 0 || process_state(pid) == 'Z'; }));
  for (const auto* lost : {&in, &other}) {
    CHECK(world.refusal(download{lost->buffers[1]}).code == errc::data_lost);
    world->call(upload{lost->buffers[1], lost->data[1]});
  }
  world.check_unchanged(other);
  const auto before = world.words_of(in.buffers[1]);
  for (const std::uint32_t key : {1U, 2U})
    world.start(world.own.mix(in.buffers[1], in.buffers[1], key))().value();
  CHECK(world.words_of(in.buffers[1]) == mixed(mixed(before, 1), 2));
  world.check_working();
}

TEST_CASE("a world shrinks past a lost node, and grows again only when asked", "[nodes]") {
  test_nodes nodes{2};
  auto settings = nodes.settings(3);
  settings.on_rank_loss = loss_policy::shrink;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 1000);
  const auto hold = world.faults().hold(point::before_launch, 0, 2);
  const auto open = world->submit(all_reduce{in.buffers, op::sum, {}, {.may_shrink = true}});
  world.faults().await(hold);
  nodes[1].signal(SIGSTOP);
  CHECK(open.get()->ranks == rank_set{0, 1});
  world.faults().release(hold);
  world.check_reduced(op::sum, {in.data[0], in.data[1]}, {in.buffers[0], in.buffers[1]});

  nodes[1].signal(SIGCONT);
  REQUIRE(eventually([&] { return world.status().nodes[1].connected; }));
  CHECK(world->call(await_ready{}).ranks == rank_set{0, 1});
  const auto device = world->call(get_device{2});
  CHECK(world.actor_client().submit(device, revive{}).get()->generation == 2);
  world.check_working();

  nodes[1].kill();
  REQUIRE(has_state(world, 2, device_state::down));
  CHECK(mentions(test_world::failure_in(world.actor_client().submit(device, revive{1ms})).cause,
                 "away"));
  const auto revived = world.actor_client().submit(device, revive{});
  nodes[1].start();
  CHECK(revived.get()->generation == 3);
  world.check_working();
}

TEST_CASE("the direct engine runs on the first ranks of a node to come back", "[nodes]") {
  test_nodes nodes{1};
  auto settings = nodes.settings(3);
  settings.engine = direct;
  settings.devices = test_config(3, direct).devices;
  settings.on_rank_loss = loss_policy::shrink;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 1000);
  nodes[0].kill();
  REQUIRE(has_state(world, 2, device_state::down));
  nodes[0].start();
  buffer_list back;
  for (const auto& buffer : in.buffers) {
    world.ask_device(buffer.rank(), revive{}).get().value();
    back.push_back(buffer);
    const auto data = std::span{in.data}.first(back.size());
    for (std::size_t i = 0; i < back.size(); ++i)
      world->call(upload{back[i], data[i]});
    world->call(all_reduce{back});
    world.check_reduced(op::sum, {data.begin(), data.end()}, back);
  }
  CHECK(world.status().nodes[0].incarnation == 2);
}

TEST_CASE("a node stops the workers of a world that is killed or frozen", "[nodes]") {
  test_nodes nodes{1};
  const int number = GENERATE(SIGKILL, SIGSTOP);
  const subprocess world{nodes.command({"chaos", "--seconds", "600"})};
  REQUIRE(eventually([&] { return nodes[0].workers().size() > 2; }));
  ::kill(world.pid(), number);
  CHECK(eventually([&] {
    return nodes[0].workers().empty() &&
           mentions(nodes[0].log(), number == SIGKILL ? "closed" : "silent");
  }));
  CHECK(eventually([&] {
    return read_file("/proc/" + std::to_string(nodes[0].pid()) + "/maps").find("memfd") ==
           std::string::npos;
  }));
  test_world{nodes.settings(2)}.check_working();
}

TEST_CASE("a node loads libraries only from the folders that it lists", "[nodes]") {
  namespace fs = std::filesystem;
  const temp_folder root;
  const auto original = program_path("regroup-test-tasks.so");
  for (const char* folder : {"listed", "listed/below", "listed-not"}) {
    fs::create_directories(root / folder);
    fs::copy(original, root / folder + "/tasks.so");
  }
  fs::create_symlink(root / "listed-not/tasks.so", root / "listed/link.so");
  test_nodes nodes{1, {root / "listed"}};
  test_world world{nodes.settings(1)};
  for (const std::string& path : {root / "listed/tasks.so", std::string{"below/tasks.so"}})
    CHECK_FALSE(world->call(load_library{path}).names().empty());
  for (const std::string& path :
       {original, root / "listed-not/tasks.so", root / "listed/link.so",
        std::string{"../listed-not/tasks.so"}, std::string{"none.so"}, std::string{"below"}}) {
    const auto why = world.refusal(load_library{path});
    CHECK(why.code == errc::load_failed);
    CHECK(mentions(why.cause, "--libraries"));
  }

  // Its tasks are called by number, so another build must not take its place.
  const auto library = world->call(load_library{"tasks.so"});
  nodes[0].kill();
  REQUIRE(has_state(world, 0, device_state::down));
  fs::copy(program_path("regroup-tasks.so"), root / "listed/tasks.so",
           fs::copy_options::overwrite_existing);
  nodes[0].start();
  REQUIRE(has_state(world, 0, device_state::up));
  CHECK(mentions(world.refusal(task{library[library.names().front()], 0}).cause, "has changed"));
}

TEST_CASE("nodes whose files of one name differ fail the load", "[nodes]") {
  const std::array<temp_folder, 2> folders;
  std::filesystem::copy(program_path("regroup-tasks.so"), folders[0] / "tasks.so");
  std::filesystem::copy(program_path("regroup-test-tasks.so"), folders[1] / "tasks.so");
  const test_nodes first{1, {folders[0].path()}};
  test_nodes second{0, {folders[1].path()}};
  std::filesystem::copy(first.certs(), second.certs(),
                        std::filesystem::copy_options::overwrite_existing |
                            std::filesystem::copy_options::recursive);
  auto settings = first.settings(2);
  settings.nodes.push_back(first.address(0).substr(0, first.address(0).find(':')) + ":7599");
  second.add(settings.nodes[1], settings.nodes[1]);
  const test_world world{settings};
  const options step{.chain = chain::create()};
  const auto load = world->submit(load_library{"tasks.so", step});
  CHECK(world.refusal(allocate{0, dtype::u8, 1, step}).code == errc::dependency_failed);
  CHECK(mentions(test_world::failure_in(load).cause, "other routines"));
}

TEST_CASE("each node compiles a source for itself", "[nodes][gpu]") {
  if (!has_gpu())
    return;
  const test_nodes nodes{2};
  test_world world{nodes.settings(3)};
  const auto code =
      world->call(compile_module{"extern \"C\" __global__ void seven(int* to) { *to = 7; }"});
  const auto out = world.fill(dtype::i32, 1).buffers;
  world->call(launch{code["seven"], each_rank, 1, 1, {writes(out)}});
  for (const auto& each : out)
    CHECK(world.read(each).to_vector<std::int32_t>() == std::vector{7});
}

} // namespace
} // namespace regroup::test
