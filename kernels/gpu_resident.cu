// One block that serves small orders from pinned memory, one after another, with no launch. It
// waits for nothing but orders, and for those only briefly, so it cannot hang.

#include "kernels/gpu_ring.hpp"
#include "kernels/gpu_tile.cuh"

namespace regroup::kernels {
namespace {

using own_tile = tile<resident_threads, true>;

__device__ std::uint64_t nanoseconds() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// The first warp calls this. Returns the thread's word of the order, or zeroes if none has come.
__device__ std::uint64_t await_order(const order_ring& ring, std::uint64_t number,
                                     std::uint64_t last_moment) {
  constexpr unsigned whole_warp = ~0U;
  const auto* own = &ring.slots[number % ring.slots.size()][threadIdx.x];
  const auto end = std::min(last_moment, nanoseconds() + resident_patience);
  while (__all_sync(whole_warp, nanoseconds() < end)) {
    order_cell seen;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(seen.word), "=l"(seen.number)
                 : "l"(own)
                 : "memory");
    if (__all_sync(whole_warp, seen.number == number))
      return seen.word;
  }
  return 0;
}

/// With so many threads, each takes single elements.
template <class T, bool Scaled, class Combine>
__device__ void reduce(const own_tile& work, Combine combine) {
#pragma unroll 1
  for (unsigned at = threadIdx.x * sizeof(T); at < work.bytes; at += resident_threads * sizeof(T))
    reduce_word<T, sizeof(T), Scaled>(work, at, combine);
}

__device__ void run_segment(const order& given) {
  const own_tile work{given.what, given.operands.data(), 0,
                      static_cast<unsigned>(given.what.bytes)};
  if (work.what.copies()) {
    copy_tile(work, given.alignment);
    return;
  }
  with_type(work.what.type, [&]<class T>(T) {
    if (work.what.scaled)
      reduce<T, true>(work, add{});
    else
      with_combiner(work.what.reduction, [&](auto combine) { reduce<T, false>(work, combine); });
  });
}

/// Returns whether the gate is open. The block has written its results.
__device__ bool reach(volatile gate& own, std::uint64_t closing) {
  __threadfence();
  own.reached = closing;
  __threadfence_system();
  return own.state < closing;
}

__device__ void commit(const order& given) {
  const auto* operands = &given.operands[given.commit_at];
  const own_tile copy{{given.what.bytes, 1, given.commit_destinations},
                      operands + 2,
                      0,
                      static_cast<unsigned>(given.what.bytes)};
  // Whole packets are fetched while the gate is being read.
  const bool packed = given.alignment == packet_bytes && copy.bytes % packet_bytes == 0 &&
                      copy.bytes <= resident_threads * packet_bytes;
  const unsigned at = threadIdx.x * packet_bytes;
  word<packet_bytes> held{};
  if (packed && at < copy.bytes)
    held = copy.load<packet_bytes>(0, at);
  if (!__syncthreads_or(threadIdx.x == resident_threads - 1 &&
                        reach(*reinterpret_cast<gate*>(operands[0]), operands[1])))
    return;
  if (!packed)
    copy_tile(copy, given.alignment);
  else if (at < copy.bytes)
    copy.store(at, held);
}

template <class T>
__device__ T element_at(const std::byte* from, unsigned index) {
  return std::bit_cast<T>(
      own_tile::load_from<sizeof(T)>(reinterpret_cast<std::uintptr_t>(from) + (index * sizeof(T))));
}

template <class To>
__device__ To converted(const conversion& work, unsigned index) {
  if (work.fills)
    return work.from != nullptr ? element_at<To>(work.from, 0)
                                : std::bit_cast<To>(static_cast<word<sizeof(To)>>(work.bits));
  return with_type(work.from_type, [&]<class From>(From) {
    return narrow<To>(convert<accumulator<To>>(widen(element_at<From>(work.from, index))));
  });
}

__device__ void run_conversion(const conversion& work) {
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < work.count; i += resident_threads)
    with_type(work.to_type,
              [&]<class To>(To) { reinterpret_cast<To*>(work.to)[i] = converted<To>(work, i); });
}

} // namespace

extern "C" __global__
__launch_bounds__(resident_threads) void regroup_reside(resident_start given) {
  __shared__ std::array<std::uint64_t, order_words> words;
  const auto& next = reinterpret_cast<const order&>(words);
  const auto last_moment = nanoseconds() + resident_lifetime;
  auto number = given.first;
  for (;; ++number) {
    if (threadIdx.x < order_words)
      words[threadIdx.x] = await_order(*given.ring, number, last_moment);
    __syncthreads();
    if (next.kind == order_kind::leave)
      break;
    const bool to_host = next.to_host;
    const bool commits = next.commit_at != 0;
    if (next.kind == order_kind::segment)
      run_segment(next);
    else
      run_conversion(reinterpret_cast<const conversion&>(next.operands));
    __syncthreads();
    if (commits) {
      commit(next);
      __syncthreads();
    }
    // The first warp is looking for the next order meanwhile.
    if (threadIdx.x == order_words) {
      to_host ? __threadfence_system() : __threadfence();
      *static_cast<volatile std::uint32_t*>(given.progress) = static_cast<std::uint32_t>(number);
    }
  }
  if (threadIdx.x == order_words)
    static_cast<volatile std::uint64_t&>(given.ring->left_before) = number;
}

} // namespace regroup::kernels
