#pragma once

#include "tools/command/command.hpp"

#include <regroup/testing/plan.hpp>

namespace regroup::cli {

/// Loads or draws the plan that `flags` ask for. Throws `bad_input` if chaos cannot follow it in a
/// world with `settings`.
testing::plan choose_plan(const chaos_flags& flags, const config& settings);

} // namespace regroup::cli
