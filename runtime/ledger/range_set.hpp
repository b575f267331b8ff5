#pragma once

#include "runtime/ledger/order.hpp"

#include <map>

namespace regroup::runtime {

/// A set of bytes, kept as disjoint ranges.
class range_set {
public:
  bool empty() const { return ends_.empty(); }

  /// The first bytes of `range` that are in the set. Empty if none are.
  byte_range first_in(byte_range range) const {
    const auto it = ends_.upper_bound(range.begin);
    return it == ends_.end() ? byte_range{} : range & byte_range{it->second, it->first};
  }

  void insert(byte_range range) {
    erase(range);
    ends_.emplace(range.end, range.begin);
  }

  void erase(byte_range range) {
    auto it = ends_.upper_bound(range.begin);
    while (it != ends_.end() && it->second < range.end) {
      const byte_range old{it->second, it->first};
      it = ends_.erase(it);
      if (old.begin < range.begin)
        ends_.emplace(range.begin, old.begin);
      if (range.end < old.end)
        ends_.emplace(old.end, range.end);
    }
  }

private:
  std::map<std::uint64_t, std::uint64_t> ends_; // end to begin
};

} // namespace regroup::runtime
