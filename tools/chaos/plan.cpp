#include "tools/chaos/plan.hpp"

#include <fmt/core.h>

#include <random>

namespace regroup::cli {
namespace {

using testing::fault_kind;
using testing::point;

bool survivable(fault_kind what, const config& settings) {
  return settings.isolation == isolation_kind::process ||
         (what != fault_kind::illegal_address && what != fault_kind::trap);
}

testing::plan load_or_draw(const chaos_flags& flags, const config& settings) {
  if (!flags.plan.empty()) {
    try {
      return testing::load_plan(flags.plan);
    } catch (const std::invalid_argument& problem) {
      throw bad_input{fmt::format("--plan: {}", problem.what())};
    }
  }
  testing::plan_recipe recipe{flags.seed.value_or(std::random_device{}()),
                              flags.seconds > 0 ? testing::longest_plan : flags.faults,
                              settings.ranks};
  recipe.stall = 2 * (settings.run_limit + settings.fence_grace);
  for (int kind = 0; kind <= static_cast<int>(fault_kind::client_exit); ++kind) {
    if (const auto what = static_cast<fault_kind>(kind);
        what != fault_kind::hang && survivable(what, settings) &&
        (what != fault_kind::client_exit || flags.clients == 0))
      recipe.kinds.push_back(what);
  }
  for (int at = 0; at < static_cast<int>(point::shutdown); ++at)
    recipe.points.push_back(static_cast<point>(at));
  return testing::random_plan(recipe);
}

void require_fit(const testing::plan& plan, const config& settings, bool served) {
  for (const auto& wave : plan.waves) {
    for (const auto& each : wave) {
      const char* problem = nullptr;
      if (each.rank >= settings.ranks)
        problem = "the world has no such rank: give --ranks";
      else if (!survivable(each.what, settings))
        problem = "threads cannot survive a kernel's fault";
      else if (each.what == fault_kind::client_exit && served)
        problem = "a world cannot end the actors of its server's clients";
      else if (each.tag != 0)
        problem = "the requests of chaos have no tags";
      else if (each.what == fault_kind::error || each.where() == point::shutdown)
        problem = "chaos checks only what faults do to a running world";
      if (problem != nullptr)
        throw bad_input{fmt::format("--plan has {}, but {}", to_string(each), problem)};
    }
  }
}

} // namespace

testing::plan choose_plan(const chaos_flags& flags, const config& settings) {
  auto plan = load_or_draw(flags, settings);
  require_fit(plan, settings, flags.clients != 0);
  return plan;
}

} // namespace regroup::cli
