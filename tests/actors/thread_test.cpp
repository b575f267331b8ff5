#include "tests/support/compute_world.hpp"
#include "tests/support/own_device.hpp"

#include <unistd.h>

#include <thread>

namespace regroup::test {
namespace {

/// Random words in the service's own memory.
struct own_words {
  explicit own_words(test_world& world) : data{random_data(dtype::u32, count, world.random())} {
    own_device::write(memory.get(), data);
  }

  borrow offer(rank_id rank, std::size_t offset = 0) const {
    const auto release = [counter = released, kept = memory] { ++*counter; };
    return {rank,
            {static_cast<std::uint32_t*>(memory.get()) + offset, release},
            dtype::u32,
            count - offset};
  }

  bool comes_back(int times = 1) const {
    return eventually([&] { return *released >= times; }) && *released == times;
  }

  host_data read() const { return own_device::read(memory.get(), dtype::u32, count); }

  static constexpr std::size_t count = 3001;
  std::shared_ptr<void> memory = own_device::allocate(count * sizeof(std::uint32_t));
  host_data data;
  std::shared_ptr<std::atomic<int>> released = std::make_shared<std::atomic<int>>(0);
};

TEST_CASE("threads run collectives and tasks, and start no process", "[thread]") {
  compute_world world{thread_config(3, EACH_ENGINE)};
  world.check_working();
  const auto buffer = world.make(0);
  const auto before = world.words_of(buffer);
  world.start(world.own.mix(buffer, buffer, 2))().value();
  CHECK(world.words_of(buffer) == mixed(before, 2));
  CHECK(children_of(::getpid()).empty());
  CHECK(world.device(0).pid == 0);
  CHECK(world.device(0).spares == 0);
}

TEST_CASE("threads rebuild their communicator, and are replaced if they end", "[thread]") {
  test_world world{thread_config(2, EACH_ENGINE)};
  for (const auto what : {fault_kind::comm_error, fault_kind::kill, fault_kind::ring_garbage}) {
    CAPTURE(what);
    const auto in = world.fill(dtype::i32, 50'000);
    world.arm(0, point::in_flight, what);
    CHECK(world->call(all_reduce{in.buffers}).attempts == 2);
    world.check_reduced(op::sum, in.data, in.buffers);
  }
  CHECK(world.status().rebuilds == 3);
  CHECK(world.device(0).generation == 3);
}

TEST_CASE("a collective runs on borrowed memory, which comes back after its last handle",
          "[thread][local]") {
  const own_device own;
  test_world world{thread_config(2, EACH_ENGINE)};
  std::vector<own_words> all;
  std::vector<host_data> inputs;
  buffer_list borrowed;
  for (const auto rank : world.everyone()) {
    inputs.push_back(all.emplace_back(world).data);
    borrowed.push_back(world->call(all.back().offer(rank)));
  }
  world.arm(0, point::in_flight, fault_kind::kill);
  CHECK(world->call(all_reduce{borrowed}).attempts == 2);
  CHECK(world->call(lease{borrowed[0].slice(1, 5)}).as<std::uint32_t>() ==
        static_cast<std::uint32_t*>(all[0].memory.get()) + 1);
  CHECK(*all[0].released == 0);
  borrowed.clear();
  for (const auto& each : all) {
    REQUIRE(each.comes_back());
    CHECK(reduction_error(op::sum, inputs, each.read()).empty());
  }
  CHECK(world.status().live_buffers == 0);
}

TEST_CASE("a deadline is kept, and borrowed memory stays until the work has drained",
          "[thread][local]") {
  const own_device own;
  test_world world{thread_config(1)};
  const own_words lent{world};
  const auto in = world.fill(dtype::u32, own_words::count);
  const auto held = world.faults().hold(point::before_launch, 1);
  const auto why = world.refusal(
      all_reduce{in.buffers, op::sum, {world->call(lent.offer(0))}, {.timeout = 1s, .tag = 1}});
  CHECK(why.code == errc::deadline_exceeded);
  REQUIRE(world.faults().landed(held));
  CHECK(world.status().in_flight == 1);
  CHECK(*lent.released == 0);
  world.faults().release(held);
  CHECK(lent.comes_back());
}

TEST_CASE("a loan that is refused, or outlives its world, comes back once", "[thread][local]") {
  const own_device own;
  test_world world{thread_config(1)};
  const own_words lent{world};
  int refused = 0;
  const auto cause = [&](const borrow& request, errc code) {
    const auto why = world.refusal(request);
    CHECK(why.code == code);
    CHECK(lent.comes_back(++refused));
    return why.cause;
  };
  CHECK(mentions(cause(lent.offer(1), errc::invalid_argument), "rank"));
  auto request = lent.offer(0);
  request.device = 5;
  CHECK(mentions(cause(request, errc::invalid_argument), "GPU 5"));
  CHECK(mentions(world.refusal(request).cause, "has been used"));
  request = lent.offer(0, 1);
  request.type = dtype::f64;
  CHECK(mentions(cause(request, errc::invalid_argument), "aligned"));
  request = lent.offer(0);
  request.options.timeout = 0s;
  cause(request, errc::deadline_exceeded);
  CHECK(mentions(world.refusal(borrow{0, {nullptr, {}}, dtype::u8, 1}).cause, "null"));
  CHECK(world->call(borrow{0, {nullptr, {}}, dtype::u8, 0}).count() == 0);
  if (int on_stack = 0; on_gpu())
    CHECK(mentions(world.refusal(borrow{0, {&on_stack, {}}, dtype::i32, 1}).cause, "not on GPU 0"));

  const auto kept = world->call(lent.offer(0));
  CHECK(mentions(cause(lent.offer(0, 7), errc::already_exists), "overlaps"));
  world->call(shutdown{});
  CHECK(*lent.released == refused + 1);

  const test_world processes{1, engine_kind::direct};
  CHECK(processes.refusal(lent.offer(0)).code == errc::unsupported);
  CHECK(lent.comes_back(refused + 2));
}

TEST_CASE("a loan may be a new world's first request", "[thread][local]") {
  const own_device own;
  std::optional<own_words> lent;
  auto settings = thread_config(1);
  settings.backend = backend_kind::automatic; // so that the machine is inspected first
  if (!on_gpu() && inspect_machine()->gpu_present)
    settings.backend = backend_kind::host;
  const test_world world{settings, [&](test_world& early) { lent.emplace(early); }};
  CHECK(same_bits(world.read(world->call(lent.value().offer(0))), lent.value().data));
}

TEST_CASE("work on borrowed memory waits for its ready event, and other work does not",
          "[thread][gpu][local]") {
  if (!has_gpu())
    return;
  test_world world{thread_config(1, EACH_ENGINE)};
  own_device own;
  const own_words lent{world};
  const own_words later{world};
  world.check_working();
  const auto other = world.fill(dtype::u32, 100);
  own.close_gate();
  own.enqueue_copy(lent.memory.get(), later.memory.get(), own_words::count * sizeof(std::uint32_t));
  const auto event = own.record_event();
  auto request = lent.offer(0);
  request.ready = event.get();
  const auto borrowed = world->call(request);
  CHECK(world.refusal(download{borrowed, {.timeout = 200ms}}).code == errc::deadline_exceeded);
  world->call(all_reduce{other.buffers});
  own.open_gate();
  CHECK(same_bits(world.read(borrowed), later.data));
}

TEST_CASE("the service's context and memory outlast a world of threads", "[thread][local]") {
  const own_device own;
  std::optional<own_words> kept;
  {
    test_world world{thread_config(2), [&](test_world& early) { kept.emplace(early); }};
    world.ask_device(0, rebuild_context{}).get().value();
    world.check_working();
  }
  CHECK(same_bits(kept.value().read(), kept.value().data));
}

// Hidden, since it leaves its process without a context.
TEST_CASE("lose the context", "[.]") {
  const own_device own;
  test_world world{thread_config(2, engine_kind::direct)};
  const own_words lent{world};
  const auto borrowed = world->call(lent.offer(1));
  const auto in = world.fill(dtype::f32, 1000);
  const auto held = world.faults().hold(point::before_commit, 1);
  std::vector<pending<done>> open{world->submit(all_reduce{in.buffers, op::sum, {}, {.tag = 1}})};
  world.faults().await(held);
  open.push_back(world->submit(all_reduce{in.buffers}));
  open.push_back(world->submit(join{"alone", 0, all_reduce{{in.buffers[0]}}}));
  world->call(create_barrier{"b", {0, 1}});
  open.push_back(world->submit(wait_at_barrier{"b", 0}));
  world.arm(1, point::before_launch, fault_kind::illegal_address);
  open.push_back(world->submit(fill{borrowed, 1U}));
  for (const auto& reply : open) {
    const auto why = test_world::failure_in(reply);
    CHECK(why.code == errc::context_lost);
    CHECK(mentions(why.cause, "cannot survive"));
  }
  CHECK(world.refusal(allocate{}).code == errc::context_lost);
  CHECK(world.status().state == world_state::failed);
  CHECK_FALSE(world->call(health{}).live);
  CHECK(lent.comes_back());
  const auto late = lent.offer(0);
  CHECK(world.refusal(late).code == errc::context_lost);
  CHECK(lent.comes_back(2));
  world->call(shutdown{});
}

TEST_CASE("a kernel's fault in a thread fails all that is open, and nothing hangs",
          "[thread][local]") {
  const auto run = subprocess{{program_path("regroup-tests"), "lose the context"}}.wait();
  CAPTURE(run.out, run.err);
  CHECK(run.status == 0);
  CHECK(mentions(run.out, "1 passed, 0 failed"));
}

TEST_CASE("a worker of another version is refused, with both versions named", "[thread][install]") {
  auto settings = isolated_config(2, EACH_ISOLATION);
  settings.worker_path = program_path("regroup-test-old-worker");
  const auto why = test_world{settings}.refusal(await_ready{});
  CHECK(why.code == errc::start_failed);
  CHECK(mentions(why.cause, "the library is regroup " + std::string{version()}));
  CHECK(mentions(why.cause, "the worker 0.0.0"));
}

} // namespace
} // namespace regroup::test
