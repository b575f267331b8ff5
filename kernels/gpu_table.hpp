#pragma once

// What one launch of the GPU kernel is told. It all travels as the kernel's parameter, which saves
// a copy to the device, or reads across the bus.

#include "kernels/segment.hpp"

#include <array>

namespace regroup::kernels {

inline constexpr unsigned block_threads = 256;
inline constexpr unsigned packet_bytes = 16;

/// A block takes one tile of one segment. A copy has fewer sources to keep in flight, so each of
/// its threads takes more packets.
constexpr unsigned packets_per_thread(const recipe& what) {
  return what.copies() ? 4 : 1;
}

constexpr unsigned tile_bytes(const recipe& what) {
  return block_threads * packet_bytes * packets_per_thread(what);
}

/// A segment in a table.
struct row {
  recipe what;
  std::uint32_t first_block = 0;
  /// The word, counted from the last row's end, at which its addresses and then factors begin.
  std::uint16_t operands_at = 0;
  /// The largest power of two, up to a packet, that divides all its addresses.
  std::uint16_t alignment = 1;
};

inline constexpr unsigned row_words = sizeof(row) / sizeof(std::uint64_t);

struct table_head {
  /// Unless this is null, the last block to finish writes `mark` to it.
  std::uint32_t* progress = nullptr;
  /// Counts blocks, on the device. It is 0 between launches.
  std::uint32_t* arrivals = nullptr;
  std::uint32_t mark = 0;
  std::uint32_t rows = 0;
};

/// The parameter of a kernel that does nothing but copy whole packets, one for each thread.
struct lone_copy {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::uint32_t packets = 0;
};

/// The most that a kernel's parameters may take.
inline constexpr std::size_t table_bytes = 32760;

/// `words` holds the rows, and then their operands. A launch passes only the bytes that it uses.
struct table {
  table_head head;
  std::array<std::uint64_t, (table_bytes - sizeof(table_head)) / sizeof(std::uint64_t)> words;
};

} // namespace regroup::kernels
