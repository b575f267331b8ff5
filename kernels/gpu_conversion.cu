// Casts and fills. Each thread takes one packet, whole where the addresses are aligned for that.

#include "kernels/conversion.hpp"
#include "kernels/gpu_numbers.cuh"
#include "kernels/gpu_table.hpp"

namespace regroup::kernels {
namespace {

template <class T>
struct alignas(std::min<std::size_t>(cast_packet * sizeof(T), packet_bytes)) packet {
  std::array<T, cast_packet> elements;
};

template <class T>
__device__ bool holds_packets(const T* address) {
  return reinterpret_cast<std::uintptr_t>(address) % alignof(packet<T>) == 0;
}

__device__ std::uint64_t thread_number() {
  return (std::uint64_t{blockIdx.x} * block_threads) + threadIdx.x;
}

template <class To, class From>
__device__ void cast(const conversion& work) {
  const auto first = thread_number() * cast_packet;
  const auto* from = reinterpret_cast<const From*>(work.from) + first;
  auto* to = reinterpret_cast<To*>(work.to) + first;
  const auto one = [](From x) { return narrow<To>(convert<accumulator<To>>(widen(x))); };
  if (first + cast_packet <= work.count && holds_packets(from) && holds_packets(to)) {
    const auto given = *reinterpret_cast<const packet<From>*>(from);
    packet<To> made;
#pragma unroll
    for (unsigned i = 0; i < cast_packet; ++i)
      made.elements[i] = one(given.elements[i]);
    *reinterpret_cast<packet<To>*>(to) = made;
    return;
  }
#pragma unroll 1
  for (unsigned i = 0; i < cast_packet && first + i < work.count; ++i)
    to[i] = one(from[i]);
}

/// Packets lie on their own boundaries, so only the first and the last can be partial.
template <class Word>
__device__ void fill(const conversion& work) {
  constexpr unsigned count = packet_bytes / sizeof(Word);
  const auto value = work.from != nullptr ? *reinterpret_cast<const Word*>(work.from)
                                          : static_cast<Word>(work.bits);
  const auto begin = reinterpret_cast<std::uintptr_t>(work.to);
  const auto end = begin + (work.count * sizeof(Word));
  const auto at = begin - (begin % packet_bytes) + (thread_number() * packet_bytes);
  if (at >= begin && at + packet_bytes <= end) {
    std::array<Word, count> values;
    values.fill(value);
    *reinterpret_cast<uint4*>(at) = std::bit_cast<uint4>(values);
    return;
  }
  for (auto i = std::max(at, begin); i < std::min(at + packet_bytes, end); i += sizeof(Word))
    *reinterpret_cast<Word*>(i) = value;
}

} // namespace

extern "C" __global__ __launch_bounds__(block_threads) void regroup_convert(const conversion work) {
  with_type(work.to_type, [&]<class To>(To) {
    if (work.fills)
      fill<word<sizeof(To)>>(work);
    else
      with_type(work.from_type, [&]<class From>(From) { cast<To, From>(work); });
  });
}

} // namespace regroup::kernels
