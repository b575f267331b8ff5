#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/containers/region.hpp"

#include <utility>
#include <vector>

namespace regroup::runtime {

/// Owns sets of ranges that may overlap, in which a search costs about as much as it finds. A range
/// has a small id and is in one set at most. The caller keeps each set's root, which starts as
/// `none`. Equal ranges share a node, so many readers of one buffer cost no more than one.
class range_trees {
public:
  using id = std::uint32_t;

  void insert(id& root, id added, byte_range range);
  void erase(id& root, id gone);

  /// Appends the ids of the set's ranges that overlap `range`.
  void find(id root, byte_range range, std::vector<id>& found) const;

private:
  /// Each set is a treap: sorted by range, and a heap by a hash of the node's index.
  struct node {
    byte_range range{};
    /// This is the largest end in the node's subtree.
    std::uint64_t largest_end = 0;
    id left = none;
    id right = none;
    id first_member = none;
  };

  /// A range with an id, in the list of its node.
  struct member {
    id node = none;
    id previous = none;
    id next = none;
  };

  id node_for(id& root, byte_range range);
  bool precedes(byte_range range, id other) const;
  id refreshed(id top);
  id joined(id left, id right);
  std::pair<id, id> split(id top, byte_range at);
  id without(id top, id gone);

  pool<node> nodes_;
  std::vector<member> members_;
};

} // namespace regroup::runtime
