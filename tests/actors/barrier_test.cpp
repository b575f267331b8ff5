#include "tests/support/test_world.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>

#include <csignal>

namespace regroup::test {
namespace {

pending<done> arrive(const test_world& world, rank_id rank, const char* name = "b") {
  return world->submit(wait_at_barrier{name, rank});
}

/// The barrier actor answers in order, so after this it has seen all earlier requests.
void catch_up(const test_world& world) {
  CHECK(world.refusal(destroy_barrier{"none"}).code == errc::not_found);
}

TEST_CASE("a barrier holds its ranks until all have come, round after round", "[barriers]") {
  test_world world{GENERATE(1, 2, 3)};
  world->call(create_barrier{"b", world.everyone()});
  auto order = world.everyone();
  for (int round = 0; round < 50; ++round) {
    std::ranges::shuffle(order, world.random());
    std::vector<pending<done>> waits;
    for (const auto rank : order) {
      catch_up(world);
      CHECK(std::ranges::none_of(waits, &pending<done>::ready));
      waits.push_back(arrive(world, rank));
    }
    for (const auto& reply : waits)
      CHECK(reply.get());
  }
}

TEST_CASE("each misuse of a barrier is an error of its own", "[barriers]") {
  test_world world{3};
  CHECK(test_world::failure_in(arrive(world, 0)).code == errc::not_found);
  CHECK(world.refusal(create_barrier{"b", {0, 3}}).code == errc::invalid_argument);
  CHECK(world.refusal(create_barrier{"b", {0}, 0s}).code == errc::invalid_argument);
  CHECK(world.refusal(create_barrier{"", {0}}).code == errc::invalid_argument);
  world->call(create_barrier{"b", {0, 1}, 1h});
  const auto first = arrive(world, 0);
  world->call(create_barrier{"b", {1, 0}, 1h});
  CHECK(world.refusal(create_barrier{"b", {0, 2}, 1h}).code == errc::already_exists);
  CHECK(world.refusal(create_barrier{"b", {0, 1}, 2h}).code == errc::already_exists);
  CHECK(test_world::failure_in(arrive(world, 0)).code == errc::already_arrived);
  CHECK(test_world::failure_in(arrive(world, 2)).code == errc::invalid_argument);
  CHECK(arrive(world, 1).get());
  CHECK(first.get());

  const auto released = arrive(world, 1);
  world->call(destroy_barrier{"b"});
  CHECK(test_world::failure_in(released).code == errc::destroyed);
  CHECK(test_world::failure_in(arrive(world, 0)).code == errc::not_found);
}

TEST_CASE("a barrier's timeout names the missing ranks, and leaves the next round clean",
          "[barriers]") {
  test_world world{patient_config(3)};
  world->call(create_barrier{"slow", {0, 1}, 1h});
  const auto unrelated = arrive(world, 0, "slow");
  world->call(create_barrier{"b", {0, 1, 2}, 1s});
  const auto why = test_world::failure_in(arrive(world, 1));
  CHECK(why.code == errc::deadline_exceeded);
  CHECK(mentions(why.cause, "before ranks 0, 2 arrived"));
  for (const auto& reply : {arrive(world, 0), arrive(world, 2), arrive(world, 1)})
    CHECK(reply.get());

  const auto buffer = world->call(allocate{2, dtype::u8, 1});
  world.signal(2, SIGSTOP);
  world->submit(download{buffer});
  for (const auto& reply : {arrive(world, 0), arrive(world, 1), arrive(world, 2)})
    CHECK(mentions(test_world::failure_in(reply).cause, "before earlier work had finished"));

  world->call(shutdown{0s});
  CHECK(test_world::failure_in(unrelated).code == errc::world_stopped);
}

TEST_CASE("passing a barrier means that earlier work on its ranks has finished", "[barriers]") {
  test_world world{patient_config(2)};
  const auto buffers = world.fill(dtype::u8, 10).buffers;
  world->call(create_barrier{"b", {1}});
  world->call(create_barrier{"other", {0}});
  world.signal(1, SIGSTOP);
  const auto work = world->submit(download{buffers[1]});
  const auto held = arrive(world, 1);
  CHECK(arrive(world, 0, "other").get());
  CHECK_FALSE(held.ready());
  world.signal(1, SIGKILL);
  CHECK(held.get());
  CHECK(work.ready());
}

TEST_CASE("a barrier does not wait for what is sent after its last arrival", "[barriers]") {
  test_world world{2};
  const auto buffers = world.fill(dtype::i32, 4).buffers;
  const auto sum = [&](rank_id rank) {
    return world->submit(join{"sum", rank, all_reduce{{buffers[static_cast<std::size_t>(rank)]}}});
  };
  world->call(create_barrier{"b", {0, 1}});
  for (int round = 0; round < 20; ++round) {
    const auto waits = {arrive(world, 0), arrive(world, 1)};
    const auto ahead = sum(0);
    for (const auto& reply : waits)
      REQUIRE(reply.get());
    CHECK(sum(1).get());
    CHECK(ahead.get());
  }
}

TEST_CASE("rounds that are sent without waiting each pass after their own work", "[barriers]") {
  test_world world{2};
  const auto buffer = world.fill(dtype::i32, 4).buffers.front();
  world->call(create_barrier{"b", {0}, 1h});
  std::vector<pending<done>> rounds;
  for (int round = 0; round < 600; ++round) {
    world->submit(join{"sum", 0, all_reduce{{buffer}}, {.timeout = 1h}});
    rounds.push_back(arrive(world, 0));
  }
  const auto other = world->call(allocate{1, dtype::i32, 4});
  for (std::size_t round = 0; round < 300; ++round) {
    CHECK_FALSE(rounds[round].ready());
    world->call(join{"sum", 1, all_reduce{{other}}});
    CHECK(rounds[round].get());
  }
  world->call(destroy_barrier{"b"});
  for (const auto& reply : std::span{rounds}.subspan(300))
    CHECK(test_world::failure_in(reply).code == errc::destroyed);
  world->call(create_barrier{"b", {1}});
  CHECK(arrive(world, 1).get());
  world->call(shutdown{0s});
}

TEST_CASE("a rank that goes down releases a barrier's waiters", "[barriers]") {
  auto settings = test_config(2);
  settings.max_restarts = 0;
  test_world world{settings};
  world->call(await_ready{});
  world->call(create_barrier{"b", {0, 1}, 1h});
  const auto waiting = arrive(world, 0);
  world.signal(1, SIGKILL);
  CHECK(test_world::failure_in(waiting).code == errc::rank_down);
  CHECK(test_world::failure_in(arrive(world, 0)).rank == 1);
  world.ask_device(1, revive{}).get().value();
  for (const auto& reply : {arrive(world, 0), arrive(world, 1)})
    CHECK(reply.get());
}

TEST_CASE("a barrier actor that is killed answers its waiters, and its barriers remain",
          "[barriers][local]") {
  test_world world{2};
  const caf::scoped_actor self{world.system()};
  caf::actor keeper;
  compat::send(self, world.actor_client().world(), create_barrier{"b", {0, 1}, 1h});
  self->receive([&](done) { keeper = caf::actor_cast<caf::actor>(self->current_sender()); });
  REQUIRE(keeper.address() != world.actor_client().world().address());
  const auto waiting = arrive(world, 0);
  catch_up(world);
  caf::anon_send_exit(keeper, caf::exit_reason::kill);
  CHECK(mentions(test_world::failure_in(waiting).cause, "barrier actor has ended"));
  CHECK(eventually(
      [&] { return world.refusal(create_barrier{"b", {0}}).code == errc::already_exists; }));
  for (const auto& reply : {arrive(world, 0), arrive(world, 1)})
    CHECK(reply.get());
}

} // namespace
} // namespace regroup::test
