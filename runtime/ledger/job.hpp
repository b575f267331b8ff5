#pragma once

#include "runtime/base/protocol.hpp"
#include "runtime/ledger/order.hpp"

#include <span>
#include <vector>

namespace regroup::runtime {

/// Bytes of one allocation, named by its slot.
struct region {
  std::uint32_t allocation = none;
  byte_range range{};

  bool empty() const { return range.empty(); }

  friend bool operator==(const region&, const region&) = default;
};

inline bool overlap(const region& a, const region& b) {
  return a.allocation == b.allocation && !(a.range & b.range).empty();
}

/// What one operation reads and writes on one rank.
struct part {
  region input{};
  region output{};
  /// A PreMulSum's scalar: on the device, or else as bits.
  region factor{};
  std::uint64_t factor_bits = 0;
  /// Where in `job::counts` it says how much this rank sends to each.
  std::uint32_t counts_at = none;
  /// The caller counts on the output keeping its old contents if the request fails.
  bool in_place = false;
  /// In place, and that has not been waived: the output is written only after the commit point.
  bool staged = false;
  /// Until then the result waits in this rank's scratch.
  bool takes_scratch = false;

  bool idle() const { return input.empty() && output.empty(); }
};

/// A validated request: operations on a set of ranks, which succeed or fail together. One
/// without operations only waits.
struct job {
  /// `none` for work on one rank that needs no communicator.
  team_id team = none;
  std::vector<rank_id> ranks;
  std::vector<operation> operations;
  /// For each operation in turn, one part per rank.
  std::vector<part> parts;
  std::vector<std::uint64_t> counts;
  runtime::payload payload;
  /// Where work on one rank reads and writes.
  memory_kind reads = memory_kind::device;
  memory_kind writes = memory_kind::device;

  bool collective() const { return team != none; }
  bool is(step_kind kind) const { return !operations.empty() && operations.front().kind == kind; }
  bool transfer() const {
    return is(step_kind::upload) || is(step_kind::download) || is(step_kind::copy);
  }

  std::span<const part> parts_of(std::size_t operation) const {
    return std::span{parts}.subspan(operation * ranks.size(), ranks.size());
  }

  const part& part_of(std::size_t operation, std::size_t member) const {
    return parts[(operation * ranks.size()) + member];
  }

  std::uint64_t count_between(std::size_t operation, std::size_t from, std::size_t to) const {
    return counts[part_of(operation, from).counts_at + to];
  }

  void clear() {
    team = none;
    ranks.clear();
    operations.clear();
    parts.clear();
    counts.clear();
    payload = {};
    reads = writes = memory_kind::device;
  }
};

} // namespace regroup::runtime
