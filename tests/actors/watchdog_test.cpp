#include "tests/support/test_world.hpp"

#include <thread>

namespace regroup::test {
namespace {

using names = std::vector<std::string>;

config impatient_config(int ranks, engine_kind engine) {
  auto settings = test_config(ranks, engine);
  settings.run_limit = on_gpu() ? 6s : 1s;
  settings.fence_grace = on_gpu() ? 4s : 1s;
  return settings;
}

TEST_CASE("the watchdog says what befell a worker, and blames none that waited for it",
          "[watchdog]") {
  test_world world{impatient_config(3, EACH_ENGINE)};
  const auto rank = world.involved(1);
  names expected;
  for (const auto& [what, verdict] : {std::pair{fault_kind::crash, "died"},
                                      {fault_kind::trap, "died"},
                                      {fault_kind::stop, "stopped"},
                                      {fault_kind::ring_garbage, "garbled"},
                                      {fault_kind::stall, "stuck"}}) {
    CAPTURE(world.engine(), what);
    world.faults().inject({.what = what, .rank = rank, .length = 30s});
    world.check_working();
    expected.push_back("rank " + std::to_string(rank) + ' ' + verdict);
    CHECK(world.casualties() == expected);
  }
}

TEST_CASE("a slow worker is left alone, however long its work takes in all", "[watchdog]") {
  const auto settings = impatient_config(2, engine_kind::direct);
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 100);
  std::vector<pending<done>> replies;
  for (const auto what :
       {fault_kind::slow, fault_kind::stall, fault_kind::slow, fault_kind::stall, fault_kind::slow})
    world.faults().inject({.what = what, .rank = 0, .length = settings.run_limit / 4});
  while (replies.size() < 5)
    replies.push_back(world->submit(all_reduce{in.buffers, op::max}));
  for (const auto& reply : replies)
    CHECK(reply.get()->attempts == 1);
  CHECK(world.events(event_kind::fault).empty());
}

TEST_CASE("a busy machine raises no alarm", "[watchdog]") {
  test_world world{test_config(3, engine_kind::direct)};
  const auto in = world.fill(dtype::u32, 300'000);
  std::vector<std::jthread> hogs(on_gpu() ? 4 : 16 * std::thread::hardware_concurrency());
  for (auto& hog : hogs)
    hog = std::jthread{[](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
      }
    }};
  for (int i = 0; i < 10; ++i)
    CHECK(world->call(all_reduce{in.buffers}).attempts == 1);
  CHECK(world.events(event_kind::fault).empty());
}

TEST_CASE("a worker whose abort or set-up hangs is killed, free of budget", "[watchdog]") {
  auto settings = impatient_config(2, communicator_engine());
  settings.start_limit = on_gpu() ? 15s : 2s;
  settings.max_restarts = 0;
  test_world world{settings};
  world->call(await_ready{});
  world.faults().inject(GENERATE(testing::fault{fault_kind::abort_hang, 1},
                                 testing::fault{fault_kind::hang, 1, point::rebuild}));
  world.faults().inject({fault_kind::comm_error, 0});
  world.check_working();
  CHECK(world.casualties() == names{"rank 1 stuck"});
}

TEST_CASE("a set-up that fails is tried again", "[watchdog]") {
  test_world world{test_config(2),
                   [](auto& w) { w.faults().inject({fault_kind::comm_init_failure, 1}); }};
  world.check_working();
  CHECK(world.status().epoch == 2);
  CHECK(world.casualties().empty());
}

TEST_CASE("a request that kills its worker every time fails, and those beside it do not",
          "[watchdog]") {
  auto settings = test_config(2, EACH_ENGINE);
  settings.max_replays = 3;
  test_world world{settings};
  const auto in = world.fill(dtype::u32, 4000);
  const auto at = GENERATE(point::in_flight, point::restore);
  // On the direct engine, any member's worker takes over what has committed.
  const rank_id rank = world.engine() == engine_kind::direct ? no_rank : 0;
  for (int i = 0; i <= settings.max_replays; ++i)
    world.faults().inject({fault_kind::crash, rank, at, 13});
  std::vector<pending<done>> replies;
  for (std::size_t i = 0; replies.size() < 4; ++i)
    replies.push_back(
        world->submit(all_reduce{in.buffers.slice(1000 * i, 1000), op::sum, {}, {.tag = 12 + i}}));

  const auto why = test_world::failure_in(replies[1]);
  CHECK(why.code == errc::poisoned);
  CHECK(why.rank == world.faults().landings().back().rank);
  CHECK(why.effect == (at == point::restore ? effect::outputs_lost : effect::rolled_back));
  for (const std::size_t i : {0U, 2U, 3U}) {
    CHECK(replies[i].get());
    world.check_reduced(op::sum,
                        {slice(in.data[0], 1000 * i, 1000), slice(in.data[1], 1000 * i, 1000)},
                        in.buffers.slice(1000 * i, 1000));
  }
  const auto culprit = in.buffers[0].slice(1000, 1000);
  if (at == point::restore)
    CHECK(world.refusal(download{culprit}).code == errc::data_lost);
  else
    CHECK(same_bits(world.read(culprit), slice(in.data[0], 1000, 1000)));
}

TEST_CASE("a worker's link is the first of its descriptors that a death closes", "[watchdog]") {
  test_world world{1, engine_kind::direct};
  world.fill(dtype::u32, 10);
  const auto open = descriptors_of(world.device(0).pid);
  CHECK(open.rbegin()->second.starts_with("socket:"));
}

} // namespace
} // namespace regroup::test
