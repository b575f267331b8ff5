#pragma once

#include <cstddef>
#include <span>

namespace regroup::runtime {

/// Begins to bring the objects into the cache, or of many the first.
template <class T>
inline void prefetch(const T* first, std::size_t count = 1) {
  constexpr std::size_t line = 64;
  constexpr std::size_t most = 16 * line;
  const auto bytes = std::as_bytes(std::span{first, count});
  for (std::size_t at = 0; at < bytes.size() && at < most; at += line)
    __builtin_prefetch(&bytes[at]);
  if (!bytes.empty())
    __builtin_prefetch(&bytes.back());
}

} // namespace regroup::runtime
