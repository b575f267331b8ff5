#include "kernels/cpu_segments.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu_segments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu_lanes.hpp"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace regroup::kernels::HWY_NAMESPACE {
namespace {

/// Each block is made in the first-level cache and then written to every destination.
constexpr std::size_t block_bytes = 512;
constexpr std::size_t line_bytes = 64;
constexpr std::size_t prefetch_distance = 2 * block_bytes;

/// A segment that writes this much would only push its own sources out of the cache, so it goes
/// round it, and saves reading each line before it is written.
constexpr std::uint64_t streaming_bytes = std::uint64_t{4} << 20U;

void write_block(const segment& work, std::uint64_t at, const std::byte* from, std::size_t bytes) {
  const hn::ScalableTag<std::uint8_t> tag;
  const bool streams = work.what.bytes * work.what.destinations >= streaming_bytes;
  for (auto* base : work.destinations()) {
    auto* to = reinterpret_cast<std::uint8_t*>(base + at);
    if (bytes != block_bytes) {
      std::memmove(to, from, bytes);
      continue;
    }
    const auto* source = reinterpret_cast<const std::uint8_t*>(from);
    const bool aligned = reinterpret_cast<std::uintptr_t>(to) % line_bytes == 0;
    for (std::size_t i = 0; i < block_bytes; i += hn::Lanes(tag)) {
      if (streams && aligned)
        hn::Stream(hn::LoadU(tag, source + i), tag, to + i);
      else
        hn::StoreU(hn::LoadU(tag, source + i), tag, to + i);
    }
  }
}

/// The compiler may load a block's vectors in any order, and some processors then see no stream to
/// run ahead of.
void prefetch_block(const segment& work, std::uint64_t at) {
  for (const auto* source : work.sources()) {
    for (std::size_t i = 0; i < block_bytes; i += line_bytes)
      hwy::Prefetch(source + at + i);
  }
}

/// Calls `make(at, bytes)` for each block, and writes what that returns. The first block ends where
/// a cache line of the first destination does.
template <class F>
HWY_INLINE void for_each_block(const segment& work, std::uint64_t at, std::uint64_t end, F make) {
  const auto start = reinterpret_cast<std::uintptr_t>(work.destinations().front()) + at;
  auto most = start % line_bytes == 0 ? block_bytes : line_bytes - (start % line_bytes);
  for (; at < end; at += std::exchange(most, block_bytes)) {
    const auto bytes = std::min<std::size_t>(most, end - at);
    if (at + prefetch_distance + block_bytes <= end)
      prefetch_block(work, at + prefetch_distance);
    write_block(work, at, make(at, bytes), bytes);
  }
  hwy::FlushStream();
}

template <class T>
lane_of<T> value_of(const factor& given) {
  T value;
  std::memcpy(&value,
              given.address != nullptr ? static_cast<const void*>(given.address) : &given.bits,
              sizeof value);
  return static_cast<lane_of<T>>(value);
}

template <class T, class Combine>
void reduce_block(const segment& work, std::uint64_t at, std::size_t bytes, std::byte* result) {
  using vector = lanes<T>;
  const typename vector::wide_tag tag;
  const auto width = hn::Lanes(tag);
  constexpr auto count = block_bytes / sizeof(T);
  std::array<lane_of<T>, count> totals;
  std::array<std::byte, block_bytes> padded;

  for (std::size_t source = 0; source < work.what.sources; ++source) {
    const auto* from = work.addresses[source] + at;
    if (bytes != block_bytes) {
      std::fill(std::copy_n(from, bytes, padded.begin()), padded.end(), std::byte{});
      from = padded.data();
    }
    const bool scaled = work.what.scaled;
    const auto by = vector::splat(scaled ? value_of<T>(work.factors[source]) : lane_of<T>{});
    for (std::size_t i = 0; i < count; i += width) {
      auto x = vector::load(from + (i * sizeof(T)));
      if (scaled)
        x = vector::combine(multiply{}, x, by);
      if (source != 0)
        x = vector::combine(Combine{}, hn::LoadU(tag, &totals[i]), x);
      hn::StoreU(x, tag, &totals[i]);
    }
  }
  const bool averages = work.what.reduction == op::avg;
  for (std::size_t i = 0; i < count; i += width) {
    const auto total = hn::LoadU(tag, &totals[i]);
    hn::StoreU(vector::pack(averages ? vector::mean(total, work.what.sources) : total),
               typename vector::stored_tag{}, reinterpret_cast<vector::stored*>(result) + i);
  }
}

void run_range(const segment& work, std::uint64_t offset, std::uint64_t bytes) {
  alignas(line_bytes) std::array<std::byte, block_bytes> block{};
  if (work.what.copies()) {
    for_each_block(work, offset, offset + bytes, [&](std::uint64_t at, std::size_t) {
      return work.what.sources == 0 ? block.data() : work.addresses.front() + at;
    });
    return;
  }
  const auto reduce = with_type(work.what.type, [&]<class T>(T) {
    return with_combiner(work.what.reduction,
                         []<class Combine>(Combine) { return &reduce_block<T, Combine>; });
  });
  for_each_block(work, offset, offset + bytes, [&](std::uint64_t at, std::size_t size) {
    reduce(work, at, size, block.data());
    return block.data();
  });
}

} // namespace
} // namespace regroup::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regroup::kernels {

HWY_EXPORT(run_range);

void run_on_cpu(const segment& work, std::uint64_t offset, std::uint64_t bytes) {
  HWY_DYNAMIC_DISPATCH(run_range)(work, offset, bytes);
}

} // namespace regroup::kernels
#endif
