#include "tests/simulator/trial.hpp"

#include <algorithm>

namespace regroup::sim {

using namespace runtime;
using namespace std::chrono_literals;

trial::trial(const config& settings, hardware& machine)
    : shared{machine}, world{settings, machine, *this} {
  shared.stormy = false;
  world.on_sent = world.on_hopeless = [](std::uint64_t) {};
  world.on_wiped = [](rank_id) {};
}

void trial::expect(bool holds, std::string_view promise) {
  if (!holds)
    throw violation{"not so that " + std::string{promise}};
}

terms trial::open(on_reply then) {
  requests_.push_back(std::move(then));
  const bool hurried = shared.stormy && shared.one_in(4);
  return {.caller = static_cast<caller_id>(requests_.size() - 1),
          .deadline =
              world.now() + (hurried ? duration{1ms * chaos::below(shared.random, 8)} : 1000h),
          .tag = requests_.size(),
          .replayable = true};
}

void trial::allocate(rank_id rank, on_reply then, bool within_call, std::size_t count) {
  auto how = open(std::move(then));
  how.within_call = within_call;
  world.input(
      [&](auto& core) { core.allocate(how, rank, dtype::u32, count, memory_kind::device, true); });
}

place trial::place_of(const buffer_id& buffer) const {
  return world.ledger().allocations()[buffer.allocation.slot].memory;
}

void trial::run(int steps, bool stormy, const std::function<void()>& send) {
  shared.stormy = stormy;
  const auto fault_odds = std::size_t{8} << chaos::below(shared.random, 5);
  const auto request_odds = std::size_t{8} << chaos::below(shared.random, 4);
  while (steps-- != 0) {
    if (shared.one_in(request_odds))
      send();
    if (stormy && shared.one_in(fault_odds))
      world.strike();
    if (stormy && shared.one_in(16))
      world.pass(1ms);
    if (shared.one_in(2))
      serve();
    world.move();
  }
  world.calm_down();
  world.thaw();
  drain();
}

void trial::drain() {
  for (;;) {
    for (bool moved = true; moved;) {
      moved = world.move();
      moved |= serve();
    }
    if (!world.ledger().expects_reports())
      break;
    expect(world.ledger().next_wakeup() != never, "what the ledger waits for comes");
    world.pass(std::max<duration>(world.ledger().next_wakeup() - world.now(), 1ns));
  }
  expect(world.ledger().unanswered() == 0, "each request is answered");
}

void trial::offer(caller_id /*caller*/, const lease_offer& /*what*/) {
  throw violation{"a lease was offered that should have been refused"};
}

void trial::succeed(caller_id caller, const success& result) {
  answer(caller, {{}, result.buffer, result.attempts});
}

void trial::fail(caller_id caller, failure why) {
  answer(caller, {std::move(why)});
}

void trial::answer(caller_id caller, const reply& what) {
  const auto then = std::exchange(requests_.at(caller), {});
  expect(then != nullptr, "a request gets one reply");
  then(what);
}

} // namespace regroup::sim
