#include "tests/support/test_world.hpp"

namespace regroup::test {
namespace {

join sum_of(std::string name, const any_buffer& own, options how = {}) {
  return {std::move(name), own.rank(), all_reduce{{own}}, std::move(how)};
}

TEST_CASE("a fast rank cannot mix two rounds, or overtake its own join", "[join]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2, 3), engine};
  const auto buffers = world.fill(dtype::i32, 1).buffers;
  constexpr int rounds = 10;
  world.arm(0, point::after_commit, fault_kind::kill);
  std::vector<pending<host_data>> results;
  // Each rank sends all its rounds, under one name, before the next rank sends any.
  for (const auto& own : buffers) {
    for (int round = 0; round < rounds; ++round) {
      world->submit(upload{own, std::vector{round + 1}});
      world->submit(sum_of("step", own));
      results.push_back(world->submit(download{own}));
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i)
    CHECK(results[i].get()->to_vector<int>()[0] ==
          world.ranks() * static_cast<int>((i % rounds) + 1));
  CHECK(world.landed(0, point::after_commit));
}

TEST_CASE("ranks that disagree all hear who said what, and the name stays usable", "[join]") {
  test_world world{3};
  const auto in = world.fill(dtype::f32, 8);
  const auto& own = in.buffers;
  const auto ints = world->call(allocate{1, dtype::i32, 8});
  const std::vector<std::pair<collective, const char*>> dissents{
      {reduce{{own[1].slice(0, 7)}, 0}, "rank 1 said reduce of 7 f32"},
      {reduce{{ints}, 0}, "rank 1 said reduce of 8 i32"},
      {reduce{{own[1]}, 0, op::max}, "rank 1 said reduce of 8 f32 with max"},
      {reduce{{own[1]}, 0, premul_sum{{1.0F}}}, "with premul_sum"},
      {reduce{{own[1]}, 2}, "with sum and root 2"},
      {all_reduce{{own[1]}}, "rank 1 said all_reduce"},
  };
  for (const auto& [dissent, cause] : dissents) {
    for (const auto& reply :
         {world->submit(join{"x", 0, reduce{{own[0]}, 0}}), world->submit(join{"x", 1, dissent}),
          world->submit(join{"x", 2, reduce{{own[2]}, 0}})}) {
      const auto why = test_world::failure_in(reply);
      CHECK(why.code == errc::mismatch);
      CHECK(mentions(why.cause, "rank 0 said reduce of 8 f32 with sum and root 0"));
      CHECK(mentions(why.cause, cause));
    }
  }
  world->submit(sum_of("y", own[0]));
  CHECK(mentions(world.refusal(sum_of("y", own[1], {.all_or_nothing = false})).cause,
                 "without all_or_nothing"));
  for (const auto& buffer : own)
    world->submit(sum_of("x", buffer));
  world.check_reduced(op::sum, in.data, own);
}

TEST_CASE("counts that do not fit a joined rank's output are a mismatch", "[join]") {
  test_world world{2};
  const auto in = world.fill(dtype::u8, 4).buffers;
  const auto out = world.fill(dtype::u8, 4).buffers;
  const auto first = world->submit(join{"v", 0, all_to_all_v{{in[0]}, {out[0]}, {{1, 3}}}});
  CHECK(world.refusal(join{"v", 1, all_to_all_v{{in[1]}, {out[1]}, {{2, 2}}}}).code ==
        errc::mismatch);
  CHECK(
      mentions(test_world::failure_in(first).cause, "rank 0 has 4 elements, but counts send it 3"));
}

TEST_CASE("a timeout names the ranks that never came, and they cannot slip into the next round",
          "[join]") {
  test_world world{3};
  const auto in = world.fill(dtype::i32, 8);
  const auto patient = world->submit(sum_of("late", in.buffers[0]));
  const auto reader = world->submit(download{in.buffers[0]});
  const auto why = world.refusal(sum_of("late", in.buffers[2], {.timeout = 50ms}));
  CHECK(why.code == errc::deadline_exceeded);
  CHECK(why.rank == 1);
  CHECK(mentions(why.cause, R"(before rank 1 joined "late")"));
  CHECK(test_world::failure_in(patient).cause == why.cause);
  CHECK(test_world::failure_in(reader).code == errc::dependency_failed);

  const auto next_round = world->submit(sum_of("late", in.buffers[0]));
  world->submit(sum_of("late", in.buffers[2]));
  CHECK(mentions(world.refusal(sum_of("late", in.buffers[1])).cause,
                 "failed before this rank arrived"));
  CHECK_FALSE(next_round.ready());
  world->call(sum_of("late", in.buffers[1]));
  world.check_reduced(op::sum, in.data, in.buffers);
}

TEST_CASE("an arrival that would close a cycle of waits is refused", "[join]") {
  test_world world{2};
  const auto x = world.fill(dtype::i32, 8);
  const auto y = world.fill(dtype::i32, 8);
  SECTION("through the same buffers") {
    const auto a = world->submit(sum_of("a", x.buffers[0]));
    const auto b = world->submit(sum_of("b", x.buffers[0]));
    world->submit(sum_of("b", x.buffers[1]));
    CHECK(world.refusal(sum_of("a", x.buffers[1])).code == errc::would_deadlock);
    CHECK(test_world::failure_in(a).code == errc::would_deadlock);
    CHECK(test_world::failure_in(b).code == errc::dependency_failed);
  }
  SECTION("through a collective of all ranks") {
    world->submit(sum_of("a", x.buffers[0]));
    world->submit(all_reduce{x.buffers});
    CHECK(world.refusal(sum_of("a", x.buffers[1])).code == errc::would_deadlock);
  }
  SECTION("through chains") {
    const options first{.chain = chain::create()};
    const options second{.chain = chain::create()};
    world->submit(sum_of("a", x.buffers[0], first));
    world->submit(sum_of("b", y.buffers[0], first));
    world->submit(sum_of("b", y.buffers[1], second));
    CHECK(world.refusal(sum_of("a", x.buffers[1], second)).code == errc::would_deadlock);
  }
  world.check_unchanged(x);
  world.check_unchanged(y);
  CHECK(world.status().open_requests == 0);
}

TEST_CASE("an arrival that is refused or cancelled fails its round for all", "[join]") {
  test_world world{2};
  const auto in = world.fill(dtype::i32, 8);
  const auto& own = in.buffers;
  CHECK(world.refusal(join{"", 0, all_reduce{{own[0]}}}).code == errc::invalid_argument);
  CHECK(world.refusal(join{"r", 2, all_reduce{{own[0]}}}).code == errc::invalid_argument);
  const std::vector<std::pair<collective, const char*>> cases{
      {all_reduce{own}, "holds 2 buffers, and this rank should give 1"},
      {all_reduce{{own[0]}}, "is on rank 0, not on rank 1"},
      {gather{{own[1]}, 0, own[1]}, "this rank should give 0"},
      {send_recv{own[0], own[1]}, "cannot be joined"},
  };
  for (const auto& [wrong, cause] : cases) {
    const auto other = world->submit(sum_of("r", own[0]));
    CHECK(mentions(world.refusal(join{"r", 1, wrong}).cause, cause));
    CHECK(test_world::failure_in(other).code == errc::dependency_failed);
    CHECK(mentions(test_world::failure_in(other).cause, cause));
  }

  world->submit(sum_of("r", own[0], {.tag = 1}));
  CHECK(world->call(cancel{1}).cancelled == 1);
  CHECK(world.refusal(sum_of("r", own[1])).code == errc::cancelled);

  const options one_chain{.chain = chain::create()};
  world->submit(sum_of("r", own[0], one_chain));
  world->call(sum_of("r", own[1], one_chain));
  world.check_reduced(op::sum, in.data, own);

  const auto abandoned = world->submit(sum_of("r", own[0]));
  world->call(shutdown{0s});
  CHECK(test_world::failure_in(abandoned).code == errc::world_stopped);
}

} // namespace
} // namespace regroup::test
