#include "tests/support/test_world.hpp"

#include <csignal>

namespace regroup::test {
namespace {

config shrinking_config(engine_kind engine) {
  auto settings = test_config(3, engine);
  settings.on_rank_loss = loss_policy::shrink;
  settings.max_restarts = 0;
  return settings;
}

void take_down(test_world& world, rank_id rank) {
  world.signal(rank, SIGKILL);
  REQUIRE(eventually([&] { return world.device(rank).state == device_state::down; }));
}

void bring_back(test_world& world, rank_id rank) {
  world.ask_device(rank, revive{}).get().value();
}

TEST_CASE("a world shrinks to its survivors, and takes the rank back", "[shrink]") {
  test_world world{shrinking_config(EACH_ENGINE)};
  const auto in = world.fill(dtype::f32, 3000);
  const auto out = world.fill(dtype::f32, 6000).buffers;
  take_down(world, 1);
  CHECK(world.refusal(all_reduce{in.buffers, op::avg}).code == errc::rank_down);
  CHECK(world.refusal(broadcast{in.buffers, 1, {}, {.may_shrink = true}}).code == errc::rank_down);
  CHECK(world.refusal(reduce_scatter{in.buffers, op::sum, {}, {.may_shrink = true}}).code ==
        errc::rank_down);
  CHECK(world->call(await_ready{}).ranks == rank_set{0, 2});

  const buffer_list left{in.buffers[0], in.buffers[2]};
  CHECK(world->call(all_gather{left, {out[0], out[2]}}).ranks == rank_set{0, 2});
  CHECK(same_bits(world.read(out[0].slice(3000, 3000)), in.data[2]));
  CHECK(world->call(all_reduce{in.buffers, op::avg, {}, {.may_shrink = true}}).ranks ==
        rank_set{0, 2});
  world.check_reduced(op::avg, {in.data[0], in.data[2]}, left);

  bring_back(world, 1);
  CHECK(same_bits(world.read(in.buffers[1]), in.data[1]));
  CHECK(mentions(world.refusal(all_reduce{left}).cause, "2 buffers for 3 ranks"));
  CHECK(world->call(broadcast{in.buffers, 0}).ranks == rank_set{0, 1, 2});
  world.check_reduced(op::avg, {in.data[0], in.data[2]}, in.buffers);
  CHECK(world.events(event_kind::rank_down).size() == 1);
  CHECK(world.events(event_kind::rank_up).at(0).rank == 1);
}

TEST_CASE("a request in flight goes on without a lost rank only if it may", "[shrink]") {
  auto settings = shrinking_config(EACH_ENGINE);
  const bool allowed = GENERATE(true, false);
  settings.on_rank_loss = allowed ? loss_policy::shrink : loss_policy::fail;
  test_world world{settings};
  const auto in = world.fill(dtype::f32, 3000);
  const auto out = world.fill(dtype::f32, 3000).buffers;
  const auto held = world.faults().hold(point::in_flight, 1, 0);
  const auto first =
      world->submit(all_reduce{in.buffers, op::avg, {}, {.tag = 1, .may_shrink = true}});
  const auto next = world->submit(broadcast{out, 2, in.buffers[2], {.may_shrink = true}});
  const auto strict = world->submit(all_reduce{in.buffers});
  world.faults().await(held);
  world.status();
  take_down(world, 0);
  CHECK_FALSE(strict.get());
  if (!allowed) {
    CHECK(test_world::failure_in(first).code == errc::rank_down);
    CHECK_FALSE(next.get());
    return;
  }
  CHECK(first.get()->ranks == rank_set{1, 2});
  CHECK(next.get()->ranks == rank_set{1, 2});
  world.check_reduced(op::avg, {in.data[1], in.data[2]},
                      {in.buffers[1], in.buffers[2], out[1], out[2]});
}

TEST_CASE("joins go on without a rank that is down, which later joins the next round", "[shrink]") {
  test_world world{shrinking_config(engine_kind::direct)};
  const auto in = world.fill(dtype::u32, 100);
  const auto arrive = [&](rank_id rank) {
    return world->submit(join{"step",
                              rank,
                              all_reduce{{in.buffers[static_cast<std::size_t>(rank)]}, op::max},
                              {.may_shrink = true}});
  };
  const auto early = arrive(1);
  take_down(world, 0);
  CHECK(test_world::failure_in(arrive(0)).code == errc::rank_down);
  bring_back(world, 0);
  const auto returned = arrive(0);
  CHECK(arrive(2).get()->ranks == rank_set{1, 2});
  CHECK(early.get()->ranks == rank_set{1, 2});
  CHECK_FALSE(returned.ready());
  arrive(1);
  arrive(2);
  CHECK(returned.get()->ranks == rank_set{0, 1, 2});
  world.check_reduced(op::max, in.data, in.buffers);
}

} // namespace
} // namespace regroup::test
