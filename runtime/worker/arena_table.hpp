#pragma once

#include "runtime/worker/backend.hpp"

#include <array>
#include <unordered_map>

namespace regroup::runtime {

/// The arenas that a worker maps.
class arena_table {
public:
  void add(arena_id id, std::unique_ptr<arena> memory) {
    arenas_[id] = std::move(memory);
    recent_ = {};
  }

  void remove(arena_id id) {
    arenas_.erase(id);
    recent_ = {};
  }

  /// Null for nowhere. Throws if the arena is not mapped.
  std::byte* address_of(place where) {
    if (where.arena == 0)
      return nullptr;
    if (where.arena == borrowed_arena)
      return reinterpret_cast<std::byte*>(where.offset); // NOLINT(performance-no-int-to-ptr)
    auto& [id, base] = recent_[where.arena % recent_.size()];
    if (id != where.arena) {
      base = arenas_.at(where.arena)->base();
      id = where.arena;
    }
    return base + where.offset;
  }

private:
  std::unordered_map<arena_id, std::unique_ptr<arena>> arenas_;
  /// A group asks thousands of times, and hashing divides.
  std::array<std::pair<arena_id, std::byte*>, 64> recent_{};
};

} // namespace regroup::runtime
