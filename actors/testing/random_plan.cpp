#include <regroup/testing/plan.hpp>

#include <algorithm>
#include <random>
#include <stdexcept>

namespace regroup::testing {
namespace {

using enum fault_kind;

bool needs_recovery(point at) {
  return at <= point::abort;
}

/// Draws a plan from a seed, using only the engine of `<random>`.
/// The standard's distributions differ between libraries, and its engines do not.
class planner {
public:
  explicit planner(plan_recipe recipe) : recipe_{std::move(recipe)}, random_{recipe_.seed} {
    if (recipe_.kinds.empty())
      recipe_.kinds = {kill,          stop,         crash,      illegal_address,   trap,
                       stall,         slow,         comm_error, comm_init_failure, abort_hang,
                       spawn_failure, ring_garbage, actor_crash};
    if (recipe_.points.empty())
      recipe_.points = {point::spawn,         point::start_up,  point::rebuild,      point::abort,
                        point::before_launch, point::in_flight, point::before_commit};
    std::erase_if(recipe_.kinds,
                  [&](fault_kind kind) { return kind == hold || points_of(kind).empty(); });
    if (recipe_.kinds.empty())
      throw std::invalid_argument{"none of the kinds can strike at any of the points"};
  }

  /// One in four has several faults.
  std::vector<fault> wave(std::size_t room) {
    std::vector<fault> all(std::min<std::size_t>(room, below(4) == 0 ? 2 + below(2) : 1));
    std::ranges::generate(all, [&] { return next(); });
    const auto waits = std::ranges::find_if(all, needs_recovery, &fault::where);
    if (waits == all.end())
      return all;
    // Only one such fault to a wave, since the next worker or rebuild passes each point only once.
    const auto follower = *waits;
    std::erase_if(all, [](const fault& each) { return needs_recovery(each.where()); });
    if (follower.where() == point::abort)
      all.clear(); // another fault could kill the worker before it gets there
    if (all.size() + 2 > room)
      all.resize(room - std::min<std::size_t>(room, 2));
    // A dead worker aborts nothing, so that point takes an error to get to.
    all.push_back({follower.where() == point::abort ? comm_error : kill, follower.rank,
                   point::before_launch});
    if (room > 1)
      all.push_back(follower);
    return all;
  }

private:
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }

  std::vector<point> points_of(fault_kind kind) const {
    auto fitting = recipe_.points;
    std::erase_if(fitting, [&](point at) {
      return !can_strike(kind, at) || (at == point::allocation && kind != out_of_memory);
    });
    return fitting;
  }

  fault next() {
    fault made{recipe_.kinds[below(recipe_.kinds.size())]};
    const auto fitting = points_of(made.what);
    made.at = fitting[below(fitting.size())];
    if (recipe_.ranks > 0)
      made.rank = static_cast<rank_id>(below(static_cast<std::uint64_t>(recipe_.ranks)));
    if (made.where() >= point::before_launch && made.where() <= point::in_transfer)
      made.skip = static_cast<std::uint32_t>(below(4));
    if (made.what == stall)
      made.length = recipe_.stall;
    if (made.what == slow)
      made.length = std::chrono::milliseconds{1 + below(50)};
    if (made.what == actor_crash)
      made.actor = below(2) == 0 ? supervisor::context : supervisor::device;
    return made;
  }

  plan_recipe recipe_;
  std::mt19937_64 random_;
};

} // namespace

plan random_plan(const plan_recipe& recipe) {
  if (recipe.faults > longest_plan)
    throw std::invalid_argument{"a plan holds at most " + std::to_string(longest_plan) + " faults"};
  planner source{recipe};
  plan made{.seed = recipe.seed};
  for (auto left = recipe.faults; left != 0; left -= made.waves.back().size())
    made.waves.push_back(source.wave(left));
  return made;
}

} // namespace regroup::testing
