#pragma once

#include <regroup/dtype.hpp>

#include <chrono>
#include <cstdint>

#pragma GCC visibility push(default)
namespace regroup {

using duration = std::chrono::nanoseconds;
using time_point = std::chrono::steady_clock::time_point;

/// A rank's number in its world, from 0.
using rank_id = int;
inline constexpr rank_id no_rank = -1;

/// Counts the workers that a rank has had. The first is 1.
using generation_id = std::uint64_t;

/// Counts the attempts to set up a communicator. The first is 1.
using epoch_id = std::uint64_t;

/// Names one allocation of a world. A slot is reused, but never with the same serial.
struct allocation_id {
  std::uint32_t slot = 0;
  std::uint64_t serial = 0;

  friend bool operator==(const allocation_id&, const allocation_id&) = default;
};

/// Names a run of elements in an allocation. It holds no pointer and keeps nothing alive.
struct buffer_id {
  std::uint64_t world = 0;
  allocation_id allocation{};
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
  rank_id rank = no_rank;
  dtype type = dtype::u8;
  /// Whether this is a slice that reached outside the buffer that it was taken from.
  bool out_of_range = false;

  friend bool operator==(const buffer_id&, const buffer_id&) = default;
};

/// Elements of a buffer, counted from its start.
struct element_range {
  std::size_t offset = 0;
  std::size_t count = 0;
};

/// Work of `high` priority goes ahead of what has not started, and on a GPU has its own stream.
enum class priority : std::uint8_t { normal, high };

} // namespace regroup
#pragma GCC visibility pop
