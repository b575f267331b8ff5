// An actor whose calls mix a key into each word of its buffers, as the Python package's would.

#include "tests/simulator/trial.hpp"

#include <algorithm>
#include <numeric>

namespace regroup::sim {
namespace {

using namespace runtime;

class actor_trial final : public trial {
public:
  actor_trial(const config& settings, hardware& machine)
      : trial{settings, machine}, ranks_(static_cast<std::size_t>(settings.ranks)),
        members_(ranks_.size()) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
    shared.actor_spans_ranks = ranks_.size() > 1;
    shared.actor = [this](const worker& in, word number, std::size_t moved) {
      return advance(in, number, moved);
    };
  }

  void play() {
    allocate(0, [this](const reply& made) { large_ = made.buffer; }, false, 130);
    run(0, false, {});
    bool stormy = shared.one_in(2);
    for (int round = 0; round < 3; ++round, stormy = !stormy)
      run(stormy ? 400 : 100, stormy, [this] { send(); });
  }

private:
  static constexpr module_id actor = 1;
  static constexpr std::size_t most_buffers = 3;

  struct call {
    /// It uses this many buffers on each rank, and makes those that are missing.
    std::size_t buffers = 0;
    bool writes = true;
    /// The last rank's part ends so.
    call_step end = call_step::returns;
    bool calm = false;
    int faults = 0;
    std::optional<reply> outcome{};
  };

  struct member {
    std::vector<buffer_id> buffers;
    bool wishes = false;
    bool asked = false;
    bool refused = false;
    std::optional<reply> answer;
  };

  /// Sends a task that waits for scratch for as long as a call has any.
  void crowd() {
    const word key = 0;
    const std::array arguments{argument_call{large_}, argument_call{large_, access::write},
                               argument_call{.value = std::as_bytes(std::span{&key, 1})}};
    const auto write = [&](program_writer& to) {
      return to.add(routine_call{{.code = opcode::task}, nullptr, 0, arguments});
    };
    ++open_tasks_;
    const auto how = open([this](const reply&) { --open_tasks_; });
    world.input([&](auto& core) { core.compute(how, {"task", {}, false, {}, write}); });
  }

  void send() {
    constexpr std::array bad{call_step::fails, call_step::sticks, call_step::faults};
    const auto number = static_cast<word>(calls_.size());
    const bool writes = !shared.one_in(3);
    if (writes && buffers_ < most_buffers && shared.one_in(3))
      ++buffers_;
    calls_.push_back(
        {writes ? buffers_ : 0, writes,
         shared.one_in(4) ? bad.at(chaos::below(shared.random, 3)) : call_step::returns,
         !shared.stormy});
    auto how = open([this, number](const reply& outcome) { settle(number, outcome); });
    how.priority = number % 2 == 0 ? priority::normal : priority::high;
    const auto write = [&](program_writer& to) {
      const auto key = std::as_bytes(std::span{&number, 1});
      auto problem = to.add(actor_call{actor, ranks_, memory_,
                                       writes ? actor_role::weights : actor_role::record, key});
      const std::array arguments{argument_call{.value = key}};
      const instruction head{.code = opcode::task,
                             .routine = static_cast<std::uint32_t>(task_kind::calls)};
      for (const auto rank : ranks_)
        problem = problem ? problem : to.add(routine_call{head, nullptr, rank, arguments});
      return problem;
    };
    world.input([&](auto& core) { core.compute(how, {"call", {}, false, {}, write}); });
    if (!shared.stormy && shared.one_in(8))
      crowd();
  }

  void settle(word number, const reply& outcome) {
    auto& own = calls_[number];
    own.outcome = outcome;
    expect(own.end == call_step::returns || !outcome.took_effect(), "a bad call fails");
    shared.marks["a call replayed"] += outcome.attempts > 1 ? 1 : 0;
    if (!outcome.error)
      return;
    const auto& why = *outcome.error;
    expect(why.code != errc::dependency_failed, "a call fails alone");
    expect(why.effect != effect::outputs_lost, "a call that fails is rolled back");
    expect(!own.calm || own.end != call_step::returns, "a sound call succeeds: " + to_string(why));
    expect(why.code != errc::faulted || own.end == call_step::faults, "only a bad call is blamed");
    if (own.calm && own.end == call_step::faults) {
      expect(why.code == errc::faulted && own.faults <= 1, "a call is blamed for its first fault");
      ++shared.marks["a call blamed"];
    }
  }

  /// The first move finds the state that earlier calls have left, and the others write a word each.
  call_step advance(const worker& in, word number, std::size_t moved) {
    auto& own = calls_[number];
    auto& here = members_[static_cast<std::size_t>(in.rank)];
    if (moved == 0)
      return begin(in, number, here);
    if (const auto index = moved - 1; index < own.buffers * size) {
      auto& changed = shared.at(place_of(here.buffers[index / size]), index % size);
      changed = (3 * changed) + number + 1;
      return call_step::moves;
    }
    const auto end = in.rank == ranks_.back() ? own.end : call_step::returns;
    // A fault beside a task may be the task's, so the call then runs again alone.
    own.faults += end == call_step::faults && open_tasks_ == 0 ? 1 : 0;
    return end;
  }

  call_step begin(const worker& in, word number, member& here) {
    if (in.dead)
      return call_step::waits;
    if (here.buffers.size() < calls_[number].buffers) {
      if (std::exchange(here.refused, false) && shared.stormy)
        return call_step::fails;
      here.wishes = !here.asked;
      return call_step::waits;
    }
    words due(here.buffers.size());
    for (word earlier = 0; earlier < number; ++earlier) {
      const auto& each = calls_[earlier];
      expect(each.outcome.has_value(), "a call begins when those before it are over");
      for (std::size_t i = 0; each.outcome.value().took_effect() && i < each.buffers; ++i)
        due.at(i) = (3 * due.at(i)) + earlier + 1;
    }
    for (std::size_t i = 0; i < due.size() * size; ++i)
      expect(shared.at(place_of(here.buffers[i / size]), i % size) == due[i / size],
             "a call finds what the calls that succeeded have left");
    return call_step::moves;
  }

  bool serve() override {
    bool served = false;
    for (const auto rank : ranks_) {
      auto& each = members_[static_cast<std::size_t>(rank)];
      if (std::exchange(each.wishes, false)) {
        served = each.asked = true;
        allocate(rank, [&each](const reply& made) { each.answer = made; }, true);
      }
      if (!each.answer)
        continue;
      served = true;
      each.asked = false;
      const auto made = *each.answer;
      each.answer.reset();
      each.refused = made.error.has_value();
      if (!made.error)
        extend(each, made.buffer);
    }
    return served;
  }

  void extend(member& grown, const buffer_id& made) {
    grown.buffers.push_back(made);
    memory_.push_back({made, actor_role::state});
    ++shared.marks["a buffer made in a call"];
    world.input([&](auto& core) { core.extend_calls(actor, made, actor_role::state); });
  }

  std::vector<rank_id> ranks_;
  std::vector<member> members_;
  std::vector<actor_memory> memory_;
  std::vector<call> calls_;
  std::size_t buffers_ = 0;
  buffer_id large_;
  int open_tasks_ = 0;
};

} // namespace

void try_actor(const config& settings, hardware& shared) {
  actor_trial{settings, shared}.play();
}

} // namespace regroup::sim
