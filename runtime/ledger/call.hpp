#pragma once

// These turn a collective, as a client asked for it, into the ranges that it reads and writes.

#include "runtime/ledger/parts/allocation_table.hpp"
#include "runtime/ledger/records/job.hpp"

#include <fmt/core.h>

#include <optional>
#include <span>

namespace regroup::runtime {

template <class... Args>
failure invalid(rank_id rank, fmt::format_string<Args...> format, Args&&... args) {
  return {errc::invalid_argument, rank, fmt::format(format, std::forward<Args>(args)...)};
}

/// A factor is a member's multiplier in a PreMulSum: the one element of `buffer`, or else `bits`.
struct factor {
  dtype type = dtype::u8;
  std::uint64_t bits = 0;
  std::optional<buffer_id> buffer{};
};

/// A view of ids that owns nothing. They lie in an array of ids or of handles, and copying them
/// would cost a large group a tenth of its time.
class id_list {
public:
  id_list() = default;

  template <std::convertible_to<std::span<const buffer_id>> Ids>
  id_list(const Ids& ids) : id_list{std::data(ids), std::size(ids), sizeof(buffer_id)} {}

  /// The ids are `stride` bytes apart.
  id_list(const buffer_id* first, std::size_t size, std::size_t stride)
      : first_{reinterpret_cast<const std::byte*>(first)}, size_{size}, stride_{stride} {}

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  const buffer_id& operator[](std::size_t i) const {
    return *reinterpret_cast<const buffer_id*>(first_ + (i * stride_));
  }

  /// The lists of a large group lie scattered, and waiting for each in turn took half its time.
  void prefetch() const {
    for (std::size_t i = 0; i < size_; ++i) {
      __builtin_prefetch(&(*this)[i].world);
      __builtin_prefetch(&(*this)[i].out_of_range);
    }
  }

private:
  const std::byte* first_ = nullptr;
  std::size_t size_ = 0;
  std::size_t stride_ = 0;
};

/// A call is a collective that has not been checked yet. Its lists have an item for each member
/// that holds that side. When a rank joins by name, they have only that rank's item.
struct collective_call {
  work_kind kind = work_kind::all_reduce;
  op reduction = op::sum;
  rank_id root = no_rank;
  rank_id peer = no_rank;
  id_list inputs{};
  id_list outputs{};
  /// This is set for a PreMulSum, whose `factors` are empty if it was destroyed. A single factor
  /// serves all members.
  bool scaled = false;
  std::span<const factor> factors{};
  /// `counts[a][b]` elements go from member a to member b.
  std::span<const std::vector<std::size_t>> counts{};
};

/// Checks `call` and appends it to `to`, whose ranks are set. With `only`, the call is that
/// member's alone, and the other members are left idle.
std::optional<failure> add_collective(job& to, const collective_call& call,
                                      const allocation_table& memory,
                                      std::optional<std::size_t> only = {});

/// Checks that each output of a `counted` operation has room for exactly what is sent to it.
std::optional<failure> check_received(const job& work, std::size_t operation);

/// Returns a text such as "reduce of 8 f32 with sum and root 2".
std::string describe(const operation& what, std::span<const rank_id> ranks);

} // namespace regroup::runtime
