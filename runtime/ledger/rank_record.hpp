#pragma once

#include "runtime/ledger/containers/heap.hpp"
#include "runtime/ledger/parts/worker_table.hpp"

namespace regroup::runtime {

/// A view of what the ledger's parts know of one rank. It owns nothing, and its numbers are those
/// of the moment at which it was made.
struct rank_record {
  worker_record::phase state;
  generation_id generation;
  const load_meter& load;
  const heap& memory;
  const heap& host_memory;
  std::uint64_t scratch_used;
  /// The worker is creating this arena, unless its id is 0.
  const create_arena& growing;

  bool up() const { return state == worker_record::phase::up; }
  bool down() const { return state == worker_record::phase::down; }
};

} // namespace regroup::runtime
