#pragma once

#include "runtime/link/endpoint.hpp"
#include "runtime/worker/backend.hpp"

#include <array>
#include <unordered_map>

namespace regroup::runtime {

/// Owns the arenas that a worker has been given. Those of its own rank are always mapped. One that
/// is lent is mapped while there is room for it, and else when it is needed.
class arena_table {
public:
  /// An arena is needed, and its descriptor never arrived.
  struct descriptor_missing : out_of_memory {
    explicit descriptor_missing(arena_id which)
        : out_of_memory{"the worker may open no more descriptors"}, arena{which} {}

    arena_id arena;
  };

  /// Workers that are threads share the service's descriptors, and cannot each keep all. They
  /// also share its addresses, so each maps an arena wherever there is room.
  explicit arena_table(isolation_kind isolation)
      : own_process_{isolation == isolation_kind::process} {}

  /// Throws `out_of_memory` if the arena is the rank's own, and cannot be mapped.
  void add(backend& device, const map_arena& what, shared_fd memory);
  void remove(arena_id id);
  void seal(arena_id id);

  /// Returns null for a place in arena 0. `bytes` is how much is used from there. Throws
  /// `out_of_memory` if that is lent, and cannot be mapped.
  std::byte* address_of(place where, std::uint64_t bytes = 0) {
    if (where.arena == 0)
      return nullptr;
    if (where.arena == borrowed_arena)
      return reinterpret_cast<std::byte*>(where.offset); // NOLINT(performance-no-int-to-ptr)
    auto& known = recent_[where.arena % recent_.size()];
    if (known.id != where.arena)
      return look_up(where, bytes);
    known.whole->used_in = round_;
    return known.base + where.offset;
  }

  /// Records that the device has finished all that it was given, so no address is in use.
  void note_idle() {
    ++round_;
    parts_.clear();
  }

private:
  struct slot {
    backend* device = nullptr;
    map_arena what;
    /// While the descriptor is kept, the arena may be unmapped to make room.
    shared_fd memory;
    std::unique_ptr<arena> mapped{};
    std::uint64_t used_in = 0;
  };

  struct shortcut {
    arena_id id = 0;
    std::byte* base = nullptr;
    slot* whole = nullptr;
  };

  std::byte* look_up(place where, std::uint64_t bytes);
  static void map(slot& wanted);
  static bool try_to_map(slot& wanted);
  void unmap_unused();

  bool own_process_;
  std::unordered_map<arena_id, slot> arenas_;
  /// What is in use of arenas that are too large to be mapped whole.
  std::vector<std::unique_ptr<arena>> parts_;
  /// The arenas that were used last. A group asks thousands of times, and hashing takes a division.
  std::array<shortcut, 64> recent_{};
  std::uint64_t round_ = 1;
};

} // namespace regroup::runtime
