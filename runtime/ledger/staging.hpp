#pragma once

// Which in-place results wait in scratch for the commit point.

#include "runtime/ledger/job.hpp"

#include <regroup/failure.hpp>

#include <optional>

namespace regroup::runtime {

/// Marks the outputs that are in place as staged, and returns whether there are any. Other engines
/// leave each rank's result in its scratch. The direct one stages only what it reduces, and a
/// result that several ranks share only once.
bool stage_outputs(job& work, bool direct);

/// What a member's staged outputs take, or its backup in a program.
std::uint64_t scratch_bytes(const job& work, std::size_t member);

/// Names the first rank whose staged outputs exceed `limit`.
std::optional<failure> check_scratch(const job& work, std::uint64_t limit);

} // namespace regroup::runtime
