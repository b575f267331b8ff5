#pragma once

#include "runtime/ledger/containers/region.hpp"

#include <map>

namespace regroup::runtime {

/// Owns a set of bytes, which it keeps as disjoint ranges.
class range_set {
public:
  bool empty() const { return ends_.empty(); }

  /// Returns the first bytes of `range` that are in the set, or an empty range if none are.
  byte_range first_in(byte_range range) const {
    const auto it = ends_.upper_bound(range.begin);
    return it == ends_.end() ? byte_range{} : range & byte_range{it->second, it->first};
  }

  /// Calls `visit(part, inside)` for the parts of `range`, in order.
  template <class F>
  void divide(byte_range range, F visit) const {
    while (!range.empty()) {
      const auto found = first_in(range);
      const bool inside = !found.empty() && found.begin == range.begin;
      const auto next = found.empty() ? range.end : found.begin;
      const byte_range part{range.begin, inside ? found.end : next};
      visit(part, inside);
      range.begin = part.end;
    }
  }

  template <class F>
  void for_each(F visit) const {
    for (const auto& [end, begin] : ends_)
      visit(byte_range{begin, end});
  }

  void insert(byte_range range) {
    if (first_in(range) == range)
      return;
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
  /// This maps each range's end to its beginning.
  std::map<std::uint64_t, std::uint64_t> ends_;
};

} // namespace regroup::runtime
