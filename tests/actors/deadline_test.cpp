#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

TEST_CASE("a stopped worker cannot delay a reply past its deadline", "[deadlines]") {
  test_world world{patient_config(GENERATE(1, 2, 3))};
  const rank_id victim = world.ranks() - 1;
  const auto in = world.fill(dtype::i32, 5000);
  const auto other = world.fill(dtype::i32, 5000);
  world->call(await_ready{});
  world.signal(victim, SIGSTOP);

  const auto steps = chain::create();
  const auto first =
      world->submit(all_reduce{in.buffers, op::sum, {}, {.timeout = 300ms, .chain = steps}});
  const auto reader = world->submit(download{in.buffers[0]});
  const auto chained = world->submit(upload{other.buffers[0], in.data[0], {.chain = steps}});

  const auto why = test_world::failure_in(first);
  CHECK(why.code == errc::deadline_exceeded);
  CHECK(why.effect == effect::rolled_back);
  CHECK(process_state(world.device(victim).pid) == 'T');
  for (const auto& later :
       {test_world::failure_in(reader), test_world::failure_in(chained),
        world.refusal(all_reduce{other.buffers, op::sum, {}, {.chain = steps}})}) {
    CHECK(later.code == errc::dependency_failed);
    CHECK(later.effect == effect::not_started);
    CHECK(mentions(later.cause, "deadline_exceeded"));
  }

  // The all-reduce now runs to its end, into scratch, and must change nothing.
  world.signal(victim, SIGCONT);
  world.check_unchanged(in);
  world.check_unchanged(other);
  world.check_working();
  CHECK(world.device(victim).generation == 1);
}

TEST_CASE("a stopped worker is replaced, and its work replayed", "[deadlines]") {
  test_world world{GENERATE(1, 2, 3)};
  const auto in = world.fill(dtype::i32, 500'000);
  world.arm(0, point::in_flight, fault_kind::stop);
  CHECK(world->call(all_reduce{in.buffers}).attempts > 1);
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(world.device(0).generation == 2);
  CHECK(mentions(world.device(0).last_fault, "stopped"));
}

TEST_CASE("a hung worker is replaced at run_limit, and those that waited for it are not",
          "[deadlines]") {
  auto settings = test_config(3);
  settings.run_limit = on_gpu() ? 8s : 1s;
  settings.fence_grace = on_gpu() ? 8s : 2s;
  settings.max_restarts = 0;
  test_world world{settings};
  const auto in = world.fill(dtype::i32, 5000);
  world.arm(1, point::before_launch, fault_kind::hang);
  world->call(all_reduce{in.buffers});
  world.check_reduced(op::sum, in.data, in.buffers);
  CHECK(mentions(world.device(1).last_fault, "fence_grace"));
  CHECK(world.device(0).generation == 1);
  CHECK(world.device(2).generation == 1);
}

TEST_CASE("outputs of a request that expired in flight are lost until overwritten", "[deadlines]") {
  test_world world{patient_config(2)};
  const auto in = world.fill(dtype::i32, 100);
  const auto out = world.fill(dtype::i32, 300);
  world->call(await_ready{});
  world.signal(1, SIGSTOP);
  const auto middle = out.buffers.slice(100, 100);
  CHECK(world.refusal(all_reduce{in.buffers, op::sum, middle, {.timeout = 200ms}}).effect ==
        effect::outputs_lost);
  world.signal(1, SIGKILL);

  CHECK(mentions(world.refusal(download{out.buffers[0]}).cause, "[100, 200)"));
  CHECK(world.refusal(all_reduce{middle}).code == errc::data_lost);
  CHECK(same_bits(world.read(out.buffers[1].slice(200, 100)), slice(out.data[1], 200, 100)));
  world.check_unchanged(in);
  world->call(all_reduce{in.buffers, op::sum, middle});
  world.check_reduced(op::sum, in.data, middle);
}

TEST_CASE("a request that expires past its commit point takes effect", "[deadlines]") {
  test_world world{patient_config(2)};
  const auto in = world.fill(dtype::i32, 5000);
  world.check_working();
  world.arm(1, point::restore, fault_kind::stop);
  const auto why =
      world.refusal(all_reduce{in.buffers, op::sum, {}, {.timeout = on_gpu() ? 5s : 1s}});
  CHECK(why.effect == effect::committed);
  CHECK(why.rank == 1);
  CHECK(reduction_error(op::sum, in.data, world.read(in.buffers[0])) == std::string{});
  world.signal(1, SIGKILL);
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("expired work never starts", "[deadlines]") {
  test_world world{1};
  const auto in = world.fill(dtype::i32, 10);
  const auto zeroes = std::vector<int>(10);
  for (const auto& how : {options{.timeout = 0s}, options{.timeout = duration::min()},
                          options{.timeout = 1h, .deadline = std::chrono::steady_clock::now()}}) {
    const auto why = world.refusal(upload{in.buffers[0], zeroes, how});
    CHECK(why.code == errc::deadline_exceeded);
    CHECK(why.effect == effect::not_started);
  }
  world->call(download{in.buffers[0], {.timeout = duration::max()}});
  world.check_unchanged(in);
}

TEST_CASE("a refusal at the door breaks its chain", "[deadlines]") {
  test_world world{1};
  const auto in = world.fill(dtype::i32, 10);
  const options chained{.chain = chain::create()};
  const auto earlier = world->submit(download{in.buffers[0], chained});
  world->submit(all_reduce{{}, op::sum, {}, chained});
  const auto why = world.refusal(upload{in.buffers[0], std::vector<int>(10), chained});
  CHECK(why.code == errc::dependency_failed);
  CHECK(mentions(why.cause, "inputs holds 0 buffers"));
  CHECK(earlier.get());
  world.check_unchanged(in);
}

TEST_CASE("past its bounds a world is overloaded, and still gives its status",
          "[deadlines][local]") {
  auto settings = patient_config(1);
  settings.max_open_requests = 3;
  settings.max_staged_bytes = 1000;
  test_world world{settings};
  const auto buffer = world->call(allocate{0, dtype::u8, 2000});
  CHECK(mentions(world.refusal(download{buffer}).cause, "move it in slices"));
  world.signal(0, SIGSTOP);
  const auto first = world->submit(download{buffer.slice(0, 600)});
  CHECK(mentions(world.refusal(download{buffer.slice(0, 600)}).cause, "max_staged_bytes"));
  world->submit(all_reduce{{buffer}});
  const auto last = world->submit(all_reduce{{buffer}});
  CHECK(world.refusal(all_reduce{{buffer}}).code == errc::overloaded);
  CHECK(world.status().open_requests == 3);
  CHECK_FALSE(first.ready());
  world.signal(0, SIGCONT);
  CHECK(last.get());
  CHECK(first.ready());
  CHECK(world.status().staged_bytes == 0);
}

} // namespace
} // namespace regroup::test
