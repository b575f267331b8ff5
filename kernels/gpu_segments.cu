// Runs a table of segments in one launch. No block waits for another, so the kernel cannot hang.

#include "kernels/gpu_tile.cuh"

namespace regroup::kernels {
namespace {

using own_tile = tile<block_threads, false>;

template <class T, bool Scaled, class Combine>
__device__ void reduce_tile(const own_tile& work, bool aligned, Combine combine) {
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
  const own_tile work{own.what, &words[(head.rows * row_words) + own.operands_at], begin,
                      static_cast<unsigned>(std::min(size, own.what.bytes - begin))};
  const bool aligned = own.alignment == packet_bytes;

  if (own.what.copies()) {
    copy_tile(work, own.alignment);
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

/// Reading a table takes a kernel 0.3 µs, which shows in a graph of many small copies.
extern "C" __global__ __launch_bounds__(block_threads) void regroup_copy(const lone_copy work) {
  if (const auto i = (blockIdx.x * block_threads) + threadIdx.x; i < work.packets)
    reinterpret_cast<uint4*>(work.to)[i] = reinterpret_cast<const uint4*>(work.from)[i];
}

} // namespace regroup::kernels
