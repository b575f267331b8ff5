#pragma once

// The pinned memory from which the resident kernel takes its orders.

#include "kernels/conversion.hpp"
#include "kernels/gate.hpp"
#include "kernels/gpu_table.hpp"

namespace regroup::kernels {

inline constexpr unsigned resident_threads = 1024;

/// The kernel leaves when it has had no order for the first of these, and after the second at the
/// latest, since whoever waits for the whole context waits for it too. Both are nanoseconds.
inline constexpr std::uint64_t resident_patience = 100'000;
inline constexpr std::uint64_t resident_lifetime = 10'000'000;

enum class order_kind : std::uint8_t { leave, segment, conversion };

/// One warp reads an order with one load for each thread.
struct order {
  order_kind kind = order_kind::leave;
  /// The host reads the result.
  bool to_host = false;
  /// This and `operands` are as for a `row`. The operands of a conversion are its bytes.
  std::uint16_t alignment = 1;
  /// A segment with a commit has these operands from `commit_at` on: the address of its `gate`, the
  /// first state in which that is not open, the copy's source, and its destinations.
  std::uint8_t commit_at = 0;
  std::uint8_t commit_destinations = 0;
  recipe what{};
  std::array<std::uint64_t, 29> operands{};
};

inline constexpr unsigned order_words = 32;
static_assert(sizeof(order) == order_words * sizeof(std::uint64_t));

/// A cell is read whole, so one that has the order's number has its word too. That saves a second
/// trip across the bus.
struct alignas(16) order_cell {
  std::uint64_t word;
  std::uint64_t number;
};

struct order_ring {
  std::array<std::array<order_cell, order_words>, 16> slots;
  /// As it leaves, the kernel writes the number of the first order that it has not served.
  alignas(128) std::uint64_t left_before;
};

/// The kernel's parameter.
struct resident_start {
  order_ring* ring = nullptr;
  /// The low bits of each order's number are written here when it has been served.
  std::uint32_t* progress = nullptr;
  std::uint64_t first = 0;
};

} // namespace regroup::kernels
