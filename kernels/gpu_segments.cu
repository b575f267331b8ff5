// Runs a table of segments in one launch. No block waits for another, so the kernel cannot hang.

#include "kernels/gpu_numbers.cuh"
#include "kernels/gpu_table.hpp"

#include <bit>
#include <cstring>

namespace regroup::kernels {
namespace {

/// One block's part of one segment.
struct tile {
  recipe what;
  const std::uint64_t* operands;
  std::uint64_t begin;
  unsigned bytes;

  template <unsigned Bytes>
  __device__ word<Bytes> load(unsigned source, unsigned at) const {
    return __ldca(reinterpret_cast<const word<Bytes>*>(operands[source] + begin + at));
  }

  template <class Word>
  __device__ void store(unsigned at, Word value) const {
#pragma unroll 1
    for (unsigned i = what.sources; i < what.sources + what.destinations; ++i)
      __stwb(reinterpret_cast<Word*>(operands[i] + begin + at), value);
  }

  template <class T>
  __device__ T factor_of(unsigned source) const {
    const auto* given = &operands[what.sources + what.destinations + (2 * source)];
    return given[0] != 0 ? *reinterpret_cast<const T*>(given[0])
                         : std::bit_cast<T>(static_cast<word<sizeof(T)>>(given[1]));
  }
};

/// Loads that each thread issues before it waits for the first.
constexpr unsigned in_flight = 4;

/// Copies whole words from byte `from` on, and returns where they end.
template <unsigned Bytes>
__device__ unsigned copy_words(const tile& work, unsigned from) {
  constexpr unsigned stride = block_threads * Bytes;
  const unsigned end = work.bytes / Bytes * Bytes;
#pragma unroll 1
  for (unsigned at = from + (threadIdx.x * Bytes); at < end; at += in_flight * stride) {
    word<Bytes> held[in_flight]{};
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (work.what.sources != 0 && at + (k * stride) < end)
        held[k] = work.load<Bytes>(0, at + (k * stride));
    }
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (at + (k * stride) < end)
        work.store(at + (k * stride), held[k]);
    }
  }
  return end;
}

template <class T, unsigned Bytes, bool Scaled, class Combine>
__device__ void reduce_word(const tile& work, unsigned at, Combine combine) {
  using elements = std::array<T, Bytes / sizeof(T)>;
  constexpr unsigned count = Bytes / sizeof(T);
  const unsigned sources = work.what.sources;
  accumulator<T> total[count]{};
#pragma unroll 1
  for (unsigned first = 0; first < sources; first += in_flight) {
    word<Bytes> held[in_flight];
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (first + k < sources)
        held[k] = work.load<Bytes>(first + k, at);
    }
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (first + k >= sources)
        break;
      const auto next = std::bit_cast<elements>(held[k]);
      const auto by = Scaled ? widen(work.factor_of<T>(first + k)) : accumulator<T>{};
#pragma unroll
      for (unsigned i = 0; i < count; ++i) {
        const auto x = Scaled ? multiply{}(widen(next[i]), by) : widen(next[i]);
        total[i] = first + k == 0 ? x : combine(total[i], x);
      }
    }
  }
  if (std::is_same_v<Combine, add> && !Scaled && work.what.reduction == op::avg) {
#pragma unroll
    for (auto& x : total)
      x = average(x, static_cast<int>(sources));
  }
  elements result;
#pragma unroll
  for (unsigned i = 0; i < count; ++i)
    result[i] = narrow<T>(total[i]);
  work.store(at, std::bit_cast<word<Bytes>>(result));
}

template <class T, bool Scaled, class Combine>
__device__ void reduce_tile(const tile& work, bool aligned, Combine combine) {
  const unsigned packed = aligned ? work.bytes / packet_bytes * packet_bytes : 0;
#pragma unroll 1
  for (unsigned at = threadIdx.x * packet_bytes; at < packed; at += block_threads * packet_bytes)
    reduce_word<T, packet_bytes, Scaled>(work, at, combine);
#pragma unroll 1
  for (unsigned at = packed + (threadIdx.x * sizeof(T)); at < work.bytes;
       at += block_threads * sizeof(T))
    reduce_word<T, sizeof(T), Scaled>(work, at, combine);
}

__device__ __forceinline__ row row_at(const std::uint64_t* words, unsigned index) {
  const auto* own = &words[index * row_words];
  return std::bit_cast<row>(std::array{own[0], own[1], own[2]});
}

/// The host sees the mark some 2 µs before it could see the end of the kernel.
__device__ __forceinline__ void report_progress(const table_head& head) {
  __syncthreads();
  if (threadIdx.x != 0)
    return;
  if (gridDim.x > 1) {
    __threadfence();
    if (atomicInc(head.arrivals, gridDim.x - 1) != gridDim.x - 1)
      return;
  }
  __threadfence(); // whoever acts on the mark reads the results through this GPU
  *static_cast<volatile std::uint32_t*>(head.progress) = head.mark;
}

__device__ __forceinline__ void run(const table_head& head, const std::uint64_t* words) {
  unsigned low = 0;
  for (unsigned high = head.rows; high - low > 1;) {
    const unsigned middle = (low + high) / 2;
    (row_at(words, middle).first_block <= blockIdx.x ? low : high) = middle;
  }
  const auto own = row_at(words, low);
  const std::uint64_t size = tile_bytes(own.what);
  const auto begin = (blockIdx.x - own.first_block) * size;
  const tile work{own.what, &words[(head.rows * row_words) + own.operands_at], begin,
                  static_cast<unsigned>(std::min(size, own.what.bytes - begin))};
  const bool aligned = own.alignment == packet_bytes;

  if (own.what.copies()) {
    copy_words<1>(work, aligned              ? copy_words<packet_bytes>(work, 0)
                        : own.alignment >= 4 ? copy_words<4>(work, 0)
                                             : 0);
  } else {
    with_type(own.what.type, [&]<class T>(T) {
      if (own.what.scaled)
        reduce_tile<T, true>(work, aligned, add{});
      else
        with_combiner(own.what.reduction,
                      [&](auto combine) { reduce_tile<T, false>(work, aligned, combine); });
    });
  }
  if (head.progress != nullptr)
    report_progress(head);
}

} // namespace

extern "C" __global__ __launch_bounds__(block_threads,
                                        4) void regroup_run(const __grid_constant__ table work) {
  run(work.head, work.words.data());
}

} // namespace regroup::kernels
