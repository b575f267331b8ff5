#pragma once

#include "runtime/link/protocol.hpp"
#include "runtime/ledger/order.hpp"
#include "runtime/ledger/program.hpp"

#include <span>
#include <vector>

namespace regroup::runtime {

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
/// with neither operations nor a program only waits.
struct job {
  /// `none` for work on one rank that needs no communicator.
  team_id team = none;
  std::vector<rank_id> ranks;
  std::vector<operation> operations;
  /// For each operation in turn, one part per rank.
  std::vector<part> parts;
  std::vector<std::uint64_t> counts;
  runtime::payload payload;
  /// If there is one, the operations are its collectives.
  std::unique_ptr<runtime::program> program;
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

  bool involves(const program::step& step, std::size_t member) const {
    return step.member == none ? !part_of(step.at, member).idle() : step.member == member;
  }

  template <class F>
  void for_each_input(F visit) const {
    if (program) {
      for (const auto& used : program->uses) {
        if (used.mode != access::write)
          visit(used.bytes);
      }
      return;
    }
    for (const auto& used : parts) {
      visit(used.input);
      visit(used.factor);
    }
  }

  /// This takes a third of the time of three moves.
  void swap(job& other) noexcept {
    std::swap(team, other.team);
    ranks.swap(other.ranks);
    operations.swap(other.operations);
    parts.swap(other.parts);
    counts.swap(other.counts);
    std::swap(payload, other.payload);
    program.swap(other.program);
    std::swap(reads, other.reads);
    std::swap(writes, other.writes);
  }

  void clear() {
    team = none;
    ranks.clear();
    operations.clear();
    parts.clear();
    counts.clear();
    payload = {};
    program.reset();
    reads = writes = memory_kind::device;
  }
};

} // namespace regroup::runtime
