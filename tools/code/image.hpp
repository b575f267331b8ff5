#pragma once

#include <cstdint>
#include <string_view>

namespace regroup::code {

/// The fatbin of kernels.cu. Empty in a build without CUDA.
std::string_view image();

/// A block of `mix` or `churn` has this many threads.
inline constexpr unsigned block_threads = 256;

constexpr unsigned blocks_for(std::uint64_t count) {
  return count == 0 ? 1 : static_cast<unsigned>(((count - 1) / block_threads) + 1);
}

} // namespace regroup::code
