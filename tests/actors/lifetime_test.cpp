#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_registry.hpp>
#include <caf/actor_system.hpp>

#include <malloc.h>
#include <unistd.h>

#include <csignal>

namespace regroup::test {
namespace {

/// Checks that `scenario`, which destroys its actor system, leaves nothing in or beside this
/// process.
void check_leaves_nothing(const std::function<void()>& scenario) {
  tested_backend();
  const auto descriptors = count_entries("/proc/self/fd");
  const auto threads = count_entries("/proc/self/task");
  scenario();
  CHECK(children_of(::getpid()).empty());
  CHECK(count_entries("/proc/self/fd") == descriptors);
  CHECK(eventually([&] { return count_entries("/proc/self/task") <= threads; }));
  CHECK(read_file("/proc/self/maps").find("memfd:regroup") == std::string::npos);
}

std::vector<pending<done>> submit_many(const test_world& world, const buffer_list& buffers) {
  std::vector<pending<done>> replies;
  replies.reserve(20);
  for (int i = 0; i < 20; ++i)
    replies.push_back(world->submit(all_reduce{buffers}));
  return replies;
}

/// A world whose first all-reduce is in flight and never ends.
std::vector<pending<done>> jam(test_world& world) {
  const auto buffers = world.fill(dtype::f32, 1000).buffers;
  world.arm(0, point::before_launch, fault_kind::hang);
  auto replies = submit_many(world, buffers);
  REQUIRE(eventually([&] { return world.landed(0, point::before_launch); }));
  return replies;
}

void check_stopped(const std::vector<pending<done>>& replies) {
  for (const auto& reply : replies) {
    const auto why = test_world::failure_in(reply);
    CHECK(why.code == errc::world_stopped);
    CHECK(why.effect == (&reply == &replies.front() ? effect::outputs_lost : effect::not_started));
  }
}

TEST_CASE("shutdown lets open requests finish, and reaps every worker", "[lifetime]") {
  const int ranks = GENERATE(1, 2, 3);
  check_leaves_nothing([&] {
    test_world world{ranks};
    const auto buffers = world.fill(dtype::f32, 1000).buffers;
    const auto replies = submit_many(world, buffers);
    const auto stopped = world->submit(shutdown{80s});
    CHECK(world.refusal(all_reduce{buffers}).code == errc::world_stopped);
    CHECK(stopped.get());
    CHECK(children_of(::getpid()).empty());
    for (const auto& reply : replies)
      CHECK(reply.get());
    CHECK(world.refusal(status{}).code == errc::world_stopped);
  });
}

TEST_CASE("shutdown fails what has not finished within its grace", "[lifetime]") {
  const int ranks = GENERATE(1, 2, 3);
  check_leaves_nothing([&] {
    test_world world{ranks};
    const auto replies = jam(world);
    const auto patient = world->submit(shutdown{1h});
    CHECK(world.status().state == world_state::stopping);
    world->call(shutdown{50ms});
    CHECK(patient.get());
    CHECK(children_of(::getpid()).empty());
    check_stopped(replies);
  });
}

TEST_CASE("a world that is killed answers all that is open", "[lifetime][local]") {
  const int ranks = GENERATE(1, 2, 3);
  check_leaves_nothing([&] {
    test_world world{ranks};
    const auto replies = jam(world);
    REQUIRE(world.status().open_requests == replies.size());
    caf::anon_send_exit(world.actor_client().world(), caf::exit_reason::kill);
    check_stopped(replies);
  });
}

TEST_CASE("a world that loses its last handle finishes what is open, and ends", "[lifetime]") {
  const int ranks = GENERATE(1, 2, 3);
  any_buffer survivor;
  check_leaves_nothing([&] {
    test_world world{ranks};
    const auto buffers = world.fill(dtype::f32, 1000).buffers;
    const auto device = world->call(get_device{0});
    survivor = buffers[0];
    const auto replies = submit_many(world, buffers);
    world.drop_handle();
    for (const auto& reply : replies)
      CHECK(reply.get());
  });
}

TEST_CASE("a world may be ended at any moment of its start", "[lifetime]") {
  check_leaves_nothing([] {
    for (int polls = 0; polls < 24; ++polls) {
      test_world world{2};
      for (int i = 0; i < polls * polls / 8; ++i)
        world.status();
      if (polls % 3 == 0)
        caf::anon_send_exit(world.actor_client().world(), caf::exit_reason::kill);
      if (polls % 3 != 1)
        world.drop_handle();
    }
  });
}

TEST_CASE("a world that cannot start says why to every request", "[lifetime]") {
  const auto [cause, settings] = GENERATE(table<const char*, config>({
      {"ranks is 0", {.ranks = 0}},
      {"do not go together", {.backend = backend_kind::host, .engine = engine_kind::nccl}},
      {"no worker executable at /nowhere", {.worker_path = "/nowhere"}},
      {"inspects this machine", {.worker_path = "/bin/false"}},
      {"cuda backend cannot run",
       {.backend = backend_kind::cuda, .worker_environment = {"CUDA_VISIBLE_DEVICES="}}},
  }));
  check_leaves_nothing([expected = cause, wrong = settings] {
    const test_world world{wrong};
    const auto why = world.refusal(allocate{});
    CHECK(why.code == errc::start_failed);
    CHECK(mentions(why.cause, expected));
    CHECK(world.refusal(await_ready{}).cause == why.cause);
    CHECK(world.status().state == world_state::failed);
    world->call(shutdown{});
  });
}

TEST_CASE("the library leaves the service's signals and children alone", "[lifetime]") {
  const auto handlers = [] {
    const auto status = read_file("/proc/self/status");
    return status.substr(status.find("SigIgn"), status.find("CapInh") - status.find("SigIgn"));
  };
  {
    const test_world first_threads{1};
  } // glibc itself takes a signal when threads first start
  const auto before = handlers();
  subprocess own_child{{"false"}};
  {
    test_world world{1};
    world.check_working();
    world.signal(0, SIGKILL);
    world.check_working();
    CHECK(handlers() == before);
  }
  CHECK(own_child.wait().status == 1);
}

TEST_CASE("a thousand worlds that start and end leave nothing", "[lifetime]") {
  auto settings = config{.backend = backend_kind::host, .isolation = EACH_ISOLATION, .spares = 0};
  settings.log = [](const log_record&) {};
  const auto heap = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
  check_leaves_nothing([&] {
    caf::actor_system_config tuned;
    tune_scheduler(tuned);
    caf::actor_system system{tuned};
    const auto live_and_die = [&](int worlds) {
      for (int i = 0; i < worlds; ++i) {
        const client world{spawn_world(system, settings)};
        const auto held = world.call(lease{world.call(allocate{0, dtype::u8, 1}), usage::read});
        world.call(all_reduce{{held.buffer()}, op::sum, {world.call(allocate{0, dtype::u8, 1})}});
        world.call(shutdown{});
      }
      return eventually([&] { return system.registry().running() == 0; });
    };
    REQUIRE(live_and_die(100));
    const auto warm = heap();
    REQUIRE(live_and_die(1000));
    // What the allocator caches for each thread counts as used.
    CHECK(heap() < warm + (std::size_t{256} << 10U));
  });
}

TEST_CASE("worlds in one actor system do not disturb each other", "[lifetime]") {
  test_world victim{patient_config(2, engine_kind::direct)};
  const auto stuck = jam(victim);
  std::vector<client> others;
  for (const auto isolation :
       {isolation_kind::process, isolation_kind::thread, isolation_kind::thread})
    others.emplace_back(spawn_world(victim.system(), isolated_config(1, isolation)));
  const auto data = random_data(dtype::u32, 1000, victim.random());
  buffer_list buffers;
  for (const auto& other : others) {
    buffers.push_back(other.call(allocate{0, dtype::u32, 1000}));
    other.call(upload{buffers.back(), data});
  }
  CHECK(test_world::failure_in(others[1].submit(download{buffers[2]})).code == errc::stale_buffer);
  others.back().call(shutdown{});
  others.pop_back();
  victim.signal(0, SIGKILL);
  CHECK(stuck.back().get());
  caf::anon_send_exit(victim.actor_client().world(), caf::exit_reason::kill);
  for (std::size_t i = 0; i < others.size(); ++i) {
    CHECK(same_bits(others[i].call(download{buffers[i]}), data));
    CHECK(others[i].call(dump_flight{}).events.size() == 1); // its first generation
  }
}

TEST_CASE("a service that ignores SIGCHLD still gets its workers replaced", "[lifetime]") {
  const auto previous = std::signal(SIGCHLD, SIG_IGN);
  {
    test_world world{2};
    const auto in = world.fill(dtype::i32, 100);
    world.arm(1, point::after_commit, fault_kind::kill);
    CHECK(world->call(all_reduce{in.buffers}).attempts == 2);
    world.check_reduced(op::sum, in.data, in.buffers);
  }
  CHECK(std::signal(SIGCHLD, previous) == SIG_IGN);
}

TEST_CASE("a service loads no CUDA, and its workers outlive Ctrl-C but not its SIGKILL",
          "[lifetime]") {
  subprocess service{
      {program_path("regroup-test-service"), std::string{name_of(tested_backend())}}};
  const auto says = [&](const char* line) {
    return eventually([&] { return service.err_so_far().find(line) != std::string::npos; });
  };
  REQUIRE(says("reduced: generations 1 1\n"));
  const auto loaded = read_file("/proc/" + std::to_string(service.pid()) + "/maps");
  CHECK(mentions(loaded, "libregroup.so"));
  for (const char* library : {"libcuda", "libnccl", "libgloo"})
    CHECK(loaded.find(library) == std::string::npos);
  ::kill(-service.pid(), SIGINT);
  REQUIRE(says("reduced after Ctrl-C: generations 1 1\n"));

  REQUIRE(eventually([&] { return children_of(service.pid()).size() == 4; })); // with the spares
  const auto workers = children_of(service.pid());
  ::kill(workers[0], SIGSTOP); // it cannot notice anything by itself
  ::kill(service.pid(), SIGKILL);
  CHECK(service.wait().status == -SIGKILL);
  for (const int pid : workers)
    CHECK(eventually([&] { return process_state(pid) == 0 || process_state(pid) == 'Z'; }));
}

TEST_CASE("workers start in a service that has used CUDA", "[lifetime]") {
  if (!has_gpu())
    return;
  subprocess service{{program_path("regroup-test-service"), "cuda", "use-cuda-first"}};
  CHECK(eventually([&] { return service.err_so_far().find("reduced:") != std::string::npos; }));
  CHECK(mentions(service.err_so_far(), "has a context\n"));
}

TEST_CASE("ranks get GPUs of their own where there are several", "[lifetime]") {
  if (!on_gpu() || inspect_machine()->gpus.size() < 2) {
    skip("it needs two GPUs");
    return;
  }
  auto settings = test_config(2);
  settings.share_gpus = false;
  settings.worker_environment = {"NCCL_SOCKET_IFNAME==lo"};
  test_world world{settings};
  world.check_working();
  CHECK(world.status().placement.devices == std::vector{0, 1});
}

} // namespace
} // namespace regroup::test
