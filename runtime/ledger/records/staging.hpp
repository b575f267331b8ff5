#pragma once

// These functions decide which in-place results wait in scratch for the commit point.

#include "runtime/base/numbers.hpp"
#include "runtime/ledger/containers/heap.hpp"
#include "runtime/ledger/records/engine_table.hpp"
#include "runtime/ledger/records/job.hpp"

#include <regroup/failure.hpp>

#include <optional>

namespace regroup::runtime {

inline std::uint64_t scratch_bytes(const region& bytes) {
  return round_up(bytes.range.size(), heap::alignment);
}

inline std::uint64_t scratch_bytes(const member_io& used) {
  return used.takes_scratch ? scratch_bytes(used.output) : 0;
}

/// Marks the outputs that are in place as staged, and returns whether there are any. An engine that
/// `runs_segments` takes scratch only for what it reduces, and only once for a result that several
/// members share. The others leave each member's result in that member's scratch.
bool stage_outputs(job& work, const engine_traits& engine);

/// Returns the scratch that a member's staged outputs take, or in a program its backup.
std::uint64_t scratch_bytes(const job& work, std::size_t member);

/// Names the first rank whose staged outputs exceed `limit`.
std::optional<failure> check_scratch(const job& work, std::uint64_t limit);

} // namespace regroup::runtime
