#pragma once

#include "runtime/ledger/ids.hpp"

#include <regroup/ids.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <tuple>
#include <vector>

namespace regroup::runtime {

/// Owns the deadlines of entries. The earliest is first, and equal ones keep the order in which
/// they came. Those that come in order, as with one timeout for all, are a list. The others are a
/// d-ary heap in one array, since a tree's nodes miss the cache.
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

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  time_point deadline_of(std::uint32_t entry) const { return places_[entry].own.when; }

  const item& front() const {
    if (items_.empty() || (first_ != none && places_[first_].own < items_.front()))
      return places_[first_].own;
    return items_.front();
  }

  std::vector<item> in_no_order() const {
    auto all = items_;
    for (auto entry = first_; entry != none; entry = places_[entry].next)
      all.push_back(places_[entry].own);
    return all;
  }

  std::vector<item> in_order() const {
    auto all = in_no_order();
    std::ranges::sort(all, std::less{});
    return all;
  }

  void add(std::uint32_t entry, time_point when) {
    if (entry >= places_.size())
      places_.resize(entry + 1);
    ++size_;
    places_[entry] = {{when, ++arrivals_, entry}, none, last_, none};
    if (last_ == none || places_[last_].own.when <= when) {
      (last_ == none ? first_ : places_[last_].next) = entry;
      last_ = entry;
    } else {
      items_.emplace_back();
      sift(items_.size() - 1, places_[entry].own);
    }
  }

  void remove(std::uint32_t entry) {
    --size_;
    const auto& gone = places_[entry];
    if (gone.position == none) {
      (gone.previous == none ? first_ : places_[gone.previous].next) = gone.next;
      (gone.next == none ? last_ : places_[gone.next].previous) = gone.previous;
      return;
    }
    const auto last = items_.back();
    items_.pop_back();
    if (last.entry != entry)
      sift(gone.position, last);
  }

private:
  static constexpr std::size_t children = 4;

  struct place {
    item own{};
    /// This is the index in the heap, or `none` for an item of the list.
    std::uint32_t position = none;
    std::uint32_t previous = none;
    std::uint32_t next = none;
  };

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
    places_[what.entry].position = static_cast<std::uint32_t>(position);
  }

  std::vector<item> items_;
  /// There is one for each entry.
  std::vector<place> places_;
  std::uint32_t first_ = none;
  std::uint32_t last_ = none;
  std::size_t size_ = 0;
  std::uint64_t arrivals_ = 0;
};

} // namespace regroup::runtime
