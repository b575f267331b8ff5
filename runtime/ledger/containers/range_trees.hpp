#pragma once

#include "runtime/ledger/containers/region.hpp"

#include <utility>
#include <vector>

namespace regroup::runtime {

/// Owns sets of ranges that may overlap, in which a search costs about as much as it finds. A range
/// has a small id and is in one set at most. The caller keeps each set's root, which starts as
/// `none`.
class range_trees {
public:
  using id = std::uint32_t;

  void insert(id& root, id added, byte_range range);
  void erase(id& root, id gone) { root = without(root, gone); }

  /// Appends the ids of the set's ranges that overlap `range`.
  void find(id root, byte_range range, std::vector<id>& found) const;

private:
  /// Each set is a treap: sorted by first byte, and a heap by a hash of the id.
  struct node {
    byte_range range{};
    /// This is the largest end in the node's subtree.
    std::uint64_t largest_end = 0;
    id left = none;
    id right = none;
  };

  bool precedes(id a, id b) const;
  id refreshed(id top);
  id joined(id left, id right);
  std::pair<id, id> split(id top, id at);
  id without(id top, id gone);

  std::vector<node> nodes_;
};

} // namespace regroup::runtime
