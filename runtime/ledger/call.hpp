#pragma once

// From a collective as a client asked for it to the ranges that it reads and writes.

#include "runtime/ledger/allocations.hpp"
#include "runtime/ledger/job.hpp"

#include <fmt/core.h>

#include <optional>
#include <span>

namespace regroup::runtime {

template <class... Args>
failure invalid(rank_id rank, fmt::format_string<Args...> format, Args&&... args) {
  return {errc::invalid_argument, rank, fmt::format(format, std::forward<Args>(args)...)};
}

/// A member's multiplier in a PreMulSum: `bits`, or else the one element of `buffer`.
struct factor {
  dtype type = dtype::u8;
  std::uint64_t bits = 0;
  std::optional<buffer_id> buffer{};
};

/// Ids where they lie, in an array of themselves or of handles. Copying them would cost a large
/// group a tenth of its time.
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

/// Not yet checked. Its lists have an item for each member that holds that side. When a rank joins
/// by name, they have only its own.
struct collective_call {
  step_kind kind = step_kind::all_reduce;
  op reduction = op::sum;
  rank_id root = no_rank;
  rank_id peer = no_rank;
  id_list inputs{};
  id_list outputs{};
  /// Set for a PreMulSum, whose `factors` are empty if it was destroyed. One factor serves all.
  bool scaled = false;
  std::span<const factor> factors{};
  /// `counts[a][b]` elements go from member a to member b.
  std::span<const std::vector<std::size_t>> counts{};
};

/// Checks `call` and appends it to `to`, whose ranks are set. With `only`, the call is that
/// member's alone, and the parts of the others are left idle.
std::optional<failure> add_collective(job& to, const collective_call& call,
                                      const allocations& memory,
                                      std::optional<std::size_t> only = {});

/// Checks that each output of a `counted` operation has room for exactly what is sent to it.
std::optional<failure> check_received(const job& work, std::size_t operation);

/// Such as "reduce of 8 f32 with sum and root 2".
std::string describe(const operation& what, std::span<const rank_id> ranks);

} // namespace regroup::runtime
