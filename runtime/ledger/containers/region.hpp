#pragma once

#include "runtime/ledger/ids.hpp"

#include <algorithm>
#include <cstdint>

namespace regroup::runtime {

/// How a request uses some bytes. `await` is ordered like `update`, and changes nothing.
enum class access : std::uint8_t { read, write, update, await };

/// A range holds the bytes [begin, end).
struct byte_range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  bool empty() const { return begin >= end; }
  std::uint64_t size() const { return end - begin; }
  bool contains(byte_range other) const { return begin <= other.begin && other.end <= end; }

  friend byte_range operator&(byte_range a, byte_range b) {
    return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
  }
  friend bool operator==(byte_range, byte_range) = default;
};

/// A region is a range of one allocation, which is named by its slot.
struct region {
  std::uint32_t allocation = none;
  byte_range range{};

  bool empty() const { return range.empty(); }

  friend bool operator==(const region&, const region&) = default;
};

inline bool overlap(const region& a, const region& b) {
  return a.allocation == b.allocation && !(a.range & b.range).empty();
}

} // namespace regroup::runtime
