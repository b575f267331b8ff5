#pragma once

#include "runtime/ledger/parts/allocation_table.hpp"
#include "runtime/ledger/records/entry.hpp"

namespace regroup::runtime {

/// Owns the segments that carry out one entry. They do not depend on each other, and so may run in
/// any order and on any worker.
class segment_plan {
public:
  explicit segment_plan(const allocation_table& memory) : memory_{memory} {}

  /// Plans a whole collective for an engine that `runs_segments`. Before the commit point the plan
  /// has all that leaves the staged outputs alone, and after it the rest.
  void plan_collective(const entry& e);

  /// Plans only the operations [first, end). Such calls must go through the operations in order.
  void plan_collective(const entry& e, std::size_t first, std::size_t end) {
    plan(e, first, end, e.committed());
  }

  /// Plans what comes after the commit point of a collective that has not got there yet.
  void plan_commit(const entry& e) { plan(e, 0, e.job.operations.size(), true); }

  /// Plans one member's copies from scratch, after another engine has left its results there.
  void plan_copy_back(const entry& e, std::size_t member);

  /// Plans work on one rank: a copy, or zeroes.
  void plan_local(const entry& e);

  /// Drops the plan of an entry that has changed since it was planned.
  void forget() { planned_ = {}; }

  bool empty() const { return items_.empty(); }

  /// Returns the bytes that the plan reads plus those that it writes.
  std::uint64_t traffic() const { return traffic_; }

  /// Calls `send(recipe, places, last)` for each segment of one of `slices` equal slices of the
  /// plan. The places are as in a `segment`'s tail. An empty slice has one segment of no bytes.
  template <class F>
  void for_each_in_slice(std::uint32_t slice, std::uint32_t slices, F send) {
    const auto from = cut(slice, slices);
    const auto to = cut(slice + 1, slices);
    if (from == to)
      send(kernels::recipe{}, std::span<const place>{}, true);
    for (auto i = from == to ? items_.size() : item_at(from); i < items_.size(); ++i) {
      const auto& next = items_[i];
      const auto begin = std::max(from, next.begin);
      const auto end = std::min(to, next.begin + next.what.bytes);
      auto what = next.what;
      what.bytes = end - begin;
      send(what, places_of(next, begin - next.begin), end == to);
      if (end == to)
        return;
    }
  }

private:
  struct item {
    kernels::recipe what;
    std::size_t first_place = 0;
    /// This is the sum of the bytes of all earlier segments.
    std::uint64_t begin = 0;
  };

  void plan(const entry& e, std::size_t first, std::size_t end, bool commit);
  void clear();
  /// With `push_back`, GCC copies the place through the stack, which stalls the CPU.
  void add_place(place at) {
    auto& added = places_.emplace_back();
    added.arena = at.arena;
    added.offset = at.offset;
  }
  void add_reduction(const entry& e, std::size_t operation, std::size_t first, std::size_t end);
  void add_copies(const entry& e, std::size_t operation);
  void add_factors(std::span<const member_io> io);
  /// Makes a segment of the places from `first_place` on, unless it would write nothing.
  void add(kernels::recipe what, std::size_t first_place);

  std::uint64_t cut(std::uint32_t slice, std::uint32_t slices) const;
  std::size_t item_at(std::uint64_t position) const;
  std::span<const place> places_of(const item& whole, std::uint64_t offset);

  const allocation_table& memory_;
  std::vector<item> items_;
  std::vector<place> places_;
  std::uint64_t bytes_ = 0;
  std::uint64_t traffic_ = 0;
  /// These say which entry `plan_collective` last planned, and whether it had committed.
  std::pair<std::uint64_t, bool> planned_{};
  /// The plan is of what comes after the commit point.
  bool commit_ = false;
  /// For each member, these count the scratch that earlier operations take and the bytes received.
  std::vector<std::uint64_t> scratch_taken_;
  std::vector<std::uint64_t> received_;
  std::vector<place> shifted_;
};

} // namespace regroup::runtime
