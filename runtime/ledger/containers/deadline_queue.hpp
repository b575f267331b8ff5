#pragma once

#include <regroup/ids.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <tuple>
#include <vector>

namespace regroup::runtime {

/// Owns the deadlines of entries. The earliest is first, and equal ones keep the order in which
/// they came. The queue is a d-ary heap in one array, since a tree's nodes miss the cache when
/// deadlines come in no order.
class deadline_queue {
public:
  struct item {
    time_point when{};
    std::uint64_t arrival = 0;
    std::uint32_t entry = 0;

    friend bool operator<(const item& a, const item& b) {
      return std::tie(a.when, a.arrival) < std::tie(b.when, b.arrival);
    }
  };

  bool empty() const { return items_.empty(); }
  std::size_t size() const { return items_.size(); }
  const item& front() const { return items_.front(); }
  time_point deadline_of(std::uint32_t entry) const { return items_[positions_[entry]].when; }
  std::span<const item> in_no_order() const { return items_; }

  std::vector<item> in_order() const {
    auto all = items_;
    std::ranges::sort(all, std::less{});
    return all;
  }

  void add(std::uint32_t entry, time_point when) {
    if (entry >= positions_.size())
      positions_.resize(entry + 1);
    items_.emplace_back();
    sift(items_.size() - 1, {when, ++arrivals_, entry});
  }

  void remove(std::uint32_t entry) {
    const auto last = items_.back();
    items_.pop_back();
    if (last.entry != entry)
      sift(positions_[entry], last);
  }

private:
  static constexpr std::size_t children = 4;

  /// Moves a gap up or down to where `moved` belongs, and puts it there.
  void sift(std::size_t gap, const item& moved) {
    while (gap != 0 && moved < items_[(gap - 1) / children])
      gap = fill(gap, (gap - 1) / children);
    for (auto first = (children * gap) + 1; first < items_.size(); first = (children * gap) + 1) {
      auto least = first;
      for (auto other = first + 1; other < std::min(first + children, items_.size()); ++other)
        least = items_[other] < items_[least] ? other : least;
      if (moved < items_[least])
        break;
      gap = fill(gap, least);
    }
    put(gap, moved);
  }

  /// Moves the item at `from` into the gap, and returns the new gap.
  std::size_t fill(std::size_t gap, std::size_t from) {
    put(gap, items_[from]);
    return from;
  }

  void put(std::size_t position, const item& what) {
    items_[position] = what;
    positions_[what.entry] = static_cast<std::uint32_t>(position);
  }

  std::vector<item> items_;
  /// This holds each entry's index in `items_`.
  std::vector<std::uint32_t> positions_;
  std::uint64_t arrivals_ = 0;
};

} // namespace regroup::runtime
