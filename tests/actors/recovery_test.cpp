#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

/// Large enough to take many milliseconds between processes.
constexpr std::size_t long_count = 2'000'003;

/// An in-place sum of integers, which is wrong if any part of it is applied twice or not at all.
void check_survives(test_world& world, rank_id victim, point where, fault_kind what) {
  CAPTURE(world.engine(), world.ranks(), victim, where, what);
  const auto in = world.fill(dtype::u32, long_count);
  const auto bystanders = world.fill(dtype::f64, 333);
  const auto epoch = world->call(await_ready{}).epoch;
  const auto before = world.status();
  world.arm(victim, where, what);

  const auto reply = world->call(all_reduce{in.buffers});
  CHECK(world.landed(victim, where));
  CHECK(reply.attempts > 1);
  world.check_reduced(op::sum, in.data, in.buffers);
  world.check_unchanged(bystanders);

  CHECK(world->call(await_ready{}).epoch > epoch);
  const auto after = world.status();
  CHECK(after.rebuilds > before.rebuilds);
  for (const auto& device : before.devices) {
    const auto raised = device.rank == victim && what != fault_kind::comm_error ? 1U : 0U;
    CAPTURE(device.rank, world.device(device.rank).last_fault);
    CHECK(world.device(device.rank).generation == device.generation + raised);
  }
}

TEST_CASE("a worker killed at any point of an in-place all_reduce leaves it applied once",
          "[recovery]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2, 3), engine};
  int turn = 0;
  for (const auto where : {point::before_launch, point::in_flight, point::before_commit,
                           point::after_commit, point::restore}) {
    // On the host, every worker takes a slice of so large a collective.
    const rank_id next = turn++ % world.ranks();
    const rank_id victim = on_gpu() ? world.involved(next) : next;
    check_survives(world, victim, where, fault_kind::kill);
    CHECK(mentions(world.device(victim).last_fault, "SIGKILL"));
  }
}

TEST_CASE("a worker killed before or after an all_reduce loses no buffer", "[recovery]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2, 3), engine};
  const auto in = world.fill(dtype::u32, long_count);
  world.signal(0, SIGKILL);
  world->call(all_reduce{in.buffers});
  world.signal(world.ranks() - 1, SIGKILL);
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(world.device(world.ranks() - 1).generation == (world.ranks() == 1 ? 3U : 2U));
}

TEST_CASE("an illegal address raises the generation and loses no buffer", "[recovery]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2, 3), engine};
  const rank_id victim = world.involved(world.ranks() - 1);
  for (const auto where : {point::before_launch, point::in_flight, point::after_commit}) {
    check_survives(world, victim, where, fault_kind::illegal_address);
    CHECK(mentions(world.device(victim).last_fault,
                   on_gpu() ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "SIGSEGV"));
  }
}

TEST_CASE("a context that dies while connecting is replaced", "[recovery]") {
  test_world world{test_config(2),
                   [](auto& w) { w.arm(1, point::connect, fault_kind::illegal_address); }};
  world.check_working();
  CHECK(world.device(1).generation == 2);
}

TEST_CASE("a worker killed during start-up is replaced, and requests wait", "[recovery]") {
  const int ranks = GENERATE(1, 2, 3);
  test_world world{test_config(ranks), [&](auto& w) {
                     w.arm(0, point::start_up, fault_kind::kill, 2);
                     w.arm(ranks - 1, point::connect, fault_kind::kill);
                   }};
  world.check_working();
  CHECK(world.landed(0, point::start_up));
  CHECK(world.landed(ranks - 1, point::connect));
  CHECK(world.device(0).restarts == (ranks == 1 ? 3U : 2U));
}

TEST_CASE("a worker killed during a rebuild starts the next one", "[recovery]") {
  const auto engine = EACH_ENGINE;
  auto settings = test_config(GENERATE(1, 2, 3), engine);
  settings.spares = 0;
  test_world world{settings};
  const rank_id last = world.ranks() - 1;
  const auto in = world.fill(dtype::u32, long_count);
  world->call(await_ready{});
  world.arm(0, point::in_flight, fault_kind::kill);
  world.arm(0, point::start_up, fault_kind::kill);
  world.arm(last, point::connect, fault_kind::kill);
  CHECK(world->call(all_reduce{in.buffers}).epoch >= 3);
  CHECK(world.landed(0, point::in_flight));
  CHECK(world.landed(0, point::start_up));
  CHECK(world.landed(last, point::connect));
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("all workers killed at once, with dependent requests open, lose nothing", "[recovery]") {
  test_world world{3};
  const auto in = world.fill(dtype::u64, 50'001);
  const auto out = world.fill(dtype::u64, 50'001);
  for (rank_id rank = 0; rank < 3; ++rank)
    world.arm(rank, point::after_commit, fault_kind::kill);
  constexpr int rounds = 8;
  std::vector<pending<done>> replies;
  replies.reserve(rounds + 1);
  for (int round = 0; round < rounds; ++round)
    replies.push_back(world->submit(all_reduce{in.buffers}));
  replies.push_back(world->submit(all_reduce{in.buffers, op::max, out.buffers}));
  for (const auto& reply : replies)
    CHECK(reply.get());

  std::vector<std::uint64_t> expected(50'001);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (const auto& data : in.data)
      expected[i] += data.as<std::uint64_t>()[i] * 2187; // 3 ranks to the power of 7 more rounds
  }
  for (rank_id rank = 0; rank < 3; ++rank) {
    CHECK(world.landed(rank, point::after_commit));
    CHECK(same_bits(world.read(out.buffers[static_cast<std::size_t>(rank)]), expected));
  }
}

TEST_CASE("a transfer that is cut off halfway is repeated", "[recovery]") {
  test_world world{1};
  const auto buffer = world->call(allocate{0, dtype::u32, long_count});
  const auto data = random_data(dtype::u32, long_count, world.random());
  world.arm(0, point::in_transfer, fault_kind::kill);
  CHECK(world->call(upload{buffer, data}).attempts == 2);
  world.arm(0, point::in_transfer, fault_kind::kill);
  CHECK(same_bits(world.read(buffer), data));
  CHECK(world.device(0).generation == 3);
}

TEST_CASE("a communicator's error rebuilds it and replaces no worker", "[recovery]") {
  test_world world{2, EACH_ENGINE};
  check_survives(world, world.involved(1), point::before_launch, fault_kind::comm_error);
}

TEST_CASE("a communicator that keeps failing fails the request with the cause", "[recovery]") {
  auto settings = test_config(2);
  settings.max_restarts = 0;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 1000);
  world.arm(1, point::before_launch, fault_kind::comm_error, 3);
  const auto why = world.refusal(all_reduce{in.buffers});
  CHECK(why.code == errc::communicator_failed);
  CHECK(why.rank == 1);
  CHECK(why.effect == effect::rolled_back);
  CHECK(mentions(why.cause, "an injected error"));
  world.check_unchanged(in);

  // The error may stay with a process, so the workers are replaced, once until something works.
  const auto generations = [&] {
    world->call(await_ready{});
    return std::vector{world.device(0).generation, world.device(1).generation};
  };
  CHECK(generations() == std::vector{2UL, 2UL});
  world.arm(1, point::before_launch, fault_kind::comm_error, 3);
  CHECK(world.refusal(all_reduce{in.buffers}).code == errc::communicator_failed);
  CHECK(generations() == std::vector{2UL, 2UL});
  world.check_working();
}

TEST_CASE("garbage in a ring ends the worker and not the service", "[recovery]") {
  test_world world{2};
  check_survives(world, 0, point::before_launch, fault_kind::ring_garbage);
  CHECK(mentions(world.device(0).last_fault, "corrupted its link"));
}

TEST_CASE("waiving all_or_nothing turns a fault into lost buffers", "[recovery]") {
  test_world world{2, EACH_ENGINE};
  const auto in = world.fill(dtype::u32, long_count);
  world.arm(world.involved(1), point::in_flight, fault_kind::kill);
  const auto why = world.refusal(all_reduce{in.buffers, op::sum, {}, {.all_or_nothing = false}});
  CHECK(why.code == errc::interrupted);
  CHECK(why.effect == effect::outputs_lost);
  for (std::size_t rank = 0; rank < 2; ++rank) {
    CHECK(world.refusal(download{in.buffers[rank]}).code == errc::data_lost);
    world->call(upload{in.buffers[rank], in.data[rank]});
  }
  world->call(all_reduce{in.buffers, op::sum, {}, {.all_or_nothing = false}});
  world.check_reduced(op::sum, in.data, in.buffers);
}

} // namespace
} // namespace regroup::test
