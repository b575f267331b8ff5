#pragma once

// These functions take members out of a job.

#include "runtime/ledger/records/job.hpp"

namespace regroup::runtime {

/// This has each member's new number, or `none` for one that is left out.
using renumbering = std::span<const std::uint32_t>;

/// `items` has an item for each member, any number of times over.
template <class T>
void keep_survivors(std::vector<T>& items, renumbering members) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (members[i % members.size()] != none)
      items[kept++] = items[i];
  }
  items.resize(kept);
}

/// No root or peer may be left out. A program loses the steps of those that are.
void renumber(job& work, renumbering members);

} // namespace regroup::runtime
