#pragma once

#include "runtime/worker/arena_table.hpp"

#include <cstring>

namespace regroup::runtime {

/// Takes a record from the front of `bytes`.
template <class T>
T take(byte_view& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

/// Reads an item's tail, and turns its places into addresses.
bound_item bind_item(const work_item& item, byte_view tail, arena_table& arenas);

} // namespace regroup::runtime
