#include "tests/support/compute_world.hpp"

namespace regroup::test {
namespace {

/// With no budget, a restart that is not blamed on a request takes the rank down.
config strict_config(int ranks, engine_kind engine) {
  auto settings = test_config(ranks, engine);
  settings.max_restarts = 0;
  return settings;
}

/// On a GPU, a kernel that writes far past the buffer.
sequence::step faulting(const compute_world& world, const any_buffer& buffer) {
  if (on_gpu())
    return launch{world.own.kernels()["poke"],
                  buffer.rank(),
                  1,
                  1,
                  {updates(buffer), std::uint64_t{1} << 40U}};
  return world.named("crash", buffer.rank(), {updates(buffer)});
}

TEST_CASE("work that is cut off is replayed once from its backup, or lists what is lost",
          "[blame]") {
  compute_world world{1, direct};
  for (const auto at : {point::before_launch, point::in_flight, point::before_commit}) {
    for (const bool replayable : {true, false}) {
      CAPTURE(at, replayable);
      const auto buffer = world.make(0);
      const auto before = world.words_of(buffer.slice(0, 500));
      const auto part = buffer.slice(500, 500);
      const auto due = mixed(world.words_of(part), 8);
      world.arm(0, at, fault_kind::kill);
      const auto reply = world.start(world.own.mix(part, part, 8), {.replayable = replayable})();
      if (replayable) {
        CHECK(reply.value().attempts == 2);
        CHECK(world.words_of(part) == due);
      } else {
        CHECK(reply.error().code == errc::interrupted);
        CHECK(mentions(reply.error().cause, "SIGKILL"));
        CHECK(reply.error().lost == std::vector{part.id()});
        CHECK(world.refusal(download{buffer}).code == errc::data_lost);
      }
      CHECK(world.words_of(buffer.slice(0, 500)) == before);
    }
  }
}

TEST_CASE("a built-in operation takes effect once, even if its restore is cut off", "[blame]") {
  compute_world world{1, direct};
  const auto x = world.make(0);
  const auto y = world.make(0);
  auto due = world.words_of(y);
  std::ranges::transform(world.words_of(x), due, due.begin(),
                         [](auto a, auto b) { return (5 * a) + b; });
  world.arm(0, point::before_commit, fault_kind::kill);
  world.arm(0, point::restore, fault_kind::kill);
  CHECK(world->call(axpy{5U, x, y}).attempts == 3);
  CHECK(world.words_of(y) == due);

  world.arm(0, point::before_commit, fault_kind::kill);
  CHECK(world.refusal(axpy{5U, x, y, {.all_or_nothing = false}}).lost == std::vector{y.id()});
}

TEST_CASE("code that faults alone is blamed, and spends no budget", "[blame]") {
  compute_world world{strict_config(2, EACH_ENGINE)};
  const auto buffer = world.make(1);
  const auto before = world.words_of(buffer);
  const auto steps = {world.own.mix(buffer, buffer, 1), faulting(world, buffer)};

  const auto undone = world.refusal(all_of(steps, {.replayable = true}));
  CHECK(undone.code == errc::faulted);
  CHECK(undone.rank == 1);
  CHECK(undone.effect == effect::rolled_back);
  CHECK(mentions(undone.cause, on_gpu() ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "SIGSEGV"));
  CHECK(world.words_of(buffer) == before);
  CHECK(world.device(1).restarts == 2);

  const auto lost = world.refusal(all_of(steps));
  CHECK(lost.code == errc::faulted);
  CHECK(lost.lost == std::vector{buffer.id()});
  world.check_working();
  CHECK(world.device(1).restarts == 3);

  // A kill from outside is not the request's doing.
  world.arm(1, point::before_commit, fault_kind::kill);
  CHECK(world.refusal(world.named("count", 1, {}, {.replayable = true})).code == errc::rank_down);
}

TEST_CASE("of several in flight, only the one that faults alone fails", "[blame]") {
  const bool replayable = GENERATE(true, false);
  compute_world world{strict_config(1, direct)};
  const auto shared = world.make(0, 3200);
  const auto before = world.words_of(shared);
  // The hold keeps the first from finishing, and the culprit from starting until all are sent.
  world.faults().hold(point::before_commit, 1);
  const auto gate = world.faults().hold(point::before_launch, 21);
  std::vector<std::function<result<done>()>> replies;
  for (std::uint64_t i = 0; i < 32; ++i) {
    const auto own = shared.slice(100 * i, 100);
    replies.push_back(world.start(i == 20 ? faulting(world, own) : world.own.mix(own, own, 4),
                                  {.tag = i + 1, .replayable = replayable}));
  }
  replies.back()().value();
  world.faults().await_all();
  world.faults().release(gate);

  CHECK(replies[20]().error().code == (replayable ? errc::faulted : errc::interrupted));
  if (!replayable) {
    CHECK(mentions(replies[20]().error().cause, "the culprit is unknown"));
    CHECK(mentions(replies[0]().error().cause, "the culprit is unknown"));
    CHECK(replies[0]().error().lost == std::vector{shared.slice(0, 100).id()});
    return;
  }
  CHECK(replies[0]().value().attempts == 2);
  auto due = mixed(before, 4);
  std::copy_n(&before[2000], 100, &due[2000]);
  CHECK(world.words_of(shared) == due);
}

TEST_CASE("work that never ends is ended with its worker at run_limit", "[blame]") {
  auto settings = strict_config(2, EACH_ENGINE);
  settings.run_limit = on_gpu() ? 4s : 1s;
  settings.fence_grace = 1s;
  compute_world world{settings};
  const auto floats = world.fill(dtype::f32, 1).buffers;
  // The kernel ends by itself, after some 9 s.
  const auto endless =
      on_gpu()
          ? sequence::step{launch{
                world.own.kernels()["churn"], 1, 1, 1, {reads(floats[1]), writes(floats[1]), ~0U}}}
          : world.named("hang", 1, {updates(floats[1])});
  const auto on_team = GENERATE(false, true);
  std::vector steps{endless};
  if (on_team)
    steps.emplace_back(all_reduce{floats});
  const auto why = world.refusal(all_of(steps));
  CHECK(why.code == errc::faulted);
  CHECK(why.rank == 1);
  CHECK(mentions(why.cause, "run_limit"));
  world.check_working();
}

TEST_CASE("a deadline in flight undoes replayable work before anyone reads", "[blame]") {
  compute_world world{1, direct};
  const auto buffer = world.make(0);
  const auto before = world.words_of(buffer);
  const auto hold = world.faults().hold(point::before_commit);
  const auto reply =
      world.start(world.own.mix(buffer, buffer, 2), {.timeout = 2s, .replayable = true});
  world.faults().await(hold);
  CHECK(reply().error().code == errc::deadline_exceeded);
  CHECK(reply().error().effect == effect::rolled_back);
  const auto seen = world->submit(download{buffer});
  world.faults().release(hold);
  CHECK(seen.get()->to_vector<std::uint32_t>() == before);
}

} // namespace
} // namespace regroup::test
