#pragma once

// How a block copies and reduces.

#include "kernels/gpu_numbers.cuh"
#include "kernels/gpu_table.hpp"

#include <bit>

namespace regroup::kernels {

/// One block's part of one segment. A kernel that `Stays` outlives other writers of its sources,
/// and so takes nothing from its multiprocessor's cache.
template <unsigned Threads, bool Stays>
struct tile {
  static constexpr unsigned threads = Threads;

  recipe what;
  const std::uint64_t* operands;
  std::uint64_t begin;
  unsigned bytes;

  template <unsigned Bytes>
  static __device__ word<Bytes> load_from(std::uint64_t address) {
    const auto* from = reinterpret_cast<const word<Bytes>*>(address);
    return Stays ? __ldcv(from) : __ldca(from);
  }

  template <unsigned Bytes>
  __device__ word<Bytes> load(unsigned source, unsigned at) const {
    return load_from<Bytes>(operands[source] + begin + at);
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
    return std::bit_cast<T>(given[0] != 0 ? load_from<sizeof(T)>(given[0])
                                          : static_cast<word<sizeof(T)>>(given[1]));
  }
};

/// Loads that each thread issues before it waits for the first.
constexpr unsigned in_flight = 4;

/// Copies whole words from byte `from` on, and returns where they end.
template <unsigned Bytes, class Tile>
__device__ unsigned copy_words(const Tile& work, unsigned from) {
  constexpr unsigned stride = Tile::threads * Bytes;
  const unsigned end = work.bytes / Bytes * Bytes;
#pragma unroll 1
  for (unsigned at = from + (threadIdx.x * Bytes); at < end; at += in_flight * stride) {
    word<Bytes> held[in_flight]{};
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (work.what.sources != 0 && at + (k * stride) < end)
        held[k] = work.template load<Bytes>(0, at + (k * stride));
    }
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (at + (k * stride) < end)
        work.store(at + (k * stride), held[k]);
    }
  }
  return end;
}

/// `alignment` is as in a `row`.
template <class Tile>
__device__ void copy_tile(const Tile& work, unsigned alignment) {
  copy_words<1>(work, alignment == packet_bytes ? copy_words<packet_bytes>(work, 0)
                      : alignment >= 4          ? copy_words<4>(work, 0)
                                                : 0);
}

template <class T, unsigned Bytes, bool Scaled, class Tile, class Combine>
__device__ void reduce_word(const Tile& work, unsigned at, Combine combine) {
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
        held[k] = work.template load<Bytes>(first + k, at);
    }
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (first + k >= sources)
        break;
      const auto next = std::bit_cast<elements>(held[k]);
      const auto by = Scaled ? widen(work.template factor_of<T>(first + k)) : accumulator<T>{};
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

} // namespace regroup::kernels
