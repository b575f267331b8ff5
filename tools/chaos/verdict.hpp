#pragma once

#include "tools/chaos/census.hpp"
#include "tools/chaos/tally.hpp"
#include "tools/command/command.hpp"

#include <regroup/testing/plan.hpp>

namespace regroup::cli {

json to_json(const chaos::holdings& held);

/// Prints what a run has found, and adds it to `report`. Returns whether the run has passed.
bool give_verdict(const testing::plan& plan, const std::vector<testing::landing>& landings,
                  const chaos::tally::figures& found, const chaos::holdings& leaked, std::FILE* out,
                  json& report);

} // namespace regroup::cli
