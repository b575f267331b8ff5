#pragma once

// The cases of `regroup check`.

#include "tools/check/compute_trial.hpp"
#include "tools/check/trial.hpp"

namespace regroup::check {

/// How the trials of a case are sent.
enum class route : std::uint8_t { plain, group, join, team, barrier, sequence };

struct test_case {
  /// What it counts toward in the report.
  std::string subject;
  route via = route::plain;
  std::vector<trial_spec> trials{};
  bool kills = false;
  std::vector<compute_spec> computes{};
  /// Each request closely follows others on its worker, so that a resident kernel serves it.
  bool follows_closely = false;
};

/// All ranks but the first, last first, so that no member's number is its rank.
std::vector<rank_id> team_ranks(int ranks);

std::vector<test_case> plan_cases(int ranks, world_capabilities offer, bool has_kernels);

/// Returns those of the cases that a resident kernel can serve, to be sent so that it does.
std::vector<test_case> for_resident_kernel(std::vector<test_case> cases, engine_kind engine);

} // namespace regroup::check
