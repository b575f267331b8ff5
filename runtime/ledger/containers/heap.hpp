#pragma once

#include "runtime/link/protocol.hpp"

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace regroup::runtime {

/// Owns the layout of one rank's arenas, which it divides into blocks by best fit, merging free
/// neighbours. It keeps only numbers and never touches the memory.
class heap {
public:
  /// Sizes passed in are multiples of this, and so is every block's offset.
  static constexpr std::uint64_t alignment = 256;

  void add_arena(arena_id arena, std::uint64_t bytes);

  /// Removes and returns the arenas of which no block is taken.
  std::vector<arena_id> remove_empty_arenas();

  /// Removes and returns the arenas of which no block has been taken since the last call.
  std::vector<arena_id> remove_unused_arenas();
  bool has_empty_arenas() const { return !empty_at_sweep_.empty(); }

  /// Returns whether `take` would succeed.
  bool has_room(std::uint64_t bytes) {
    merge_recent();
    return !by_size_.empty() && by_size_.rbegin()->first >= bytes;
  }

  std::optional<place> take(std::uint64_t bytes);
  void give(place block, std::uint64_t bytes);

  /// Takes all of an empty arena that has this size.
  std::optional<place> take_arena(std::uint64_t bytes);
  /// Removes an arena that was taken whole.
  void remove_taken_arena(arena_id arena);

  const std::map<arena_id, std::uint64_t>& arenas() const { return arenas_; }
  std::uint64_t capacity() const { return capacity_; }
  std::uint64_t used() const { return used_; }

  void check_invariants() const;

private:
  using free_blocks = std::map<place, std::uint64_t>;

  std::vector<arena_id> empty_arenas();
  void remove_arenas(const std::vector<arena_id>& empty);
  void merge_recent();
  void merge(place block, std::uint64_t bytes);
  void add_free(place block, std::uint64_t bytes);
  void remove_free(free_blocks::iterator block);

  std::map<arena_id, std::uint64_t> arenas_;
  free_blocks by_place_;
  std::set<std::pair<std::uint64_t, place>> by_size_;
  /// These blocks have been given back and not yet merged. A run of requests of one size reuses
  /// them directly.
  std::vector<std::pair<place, std::uint64_t>> recent_;
  /// `remove_unused_arenas` last found these arenas empty, and they still are.
  std::vector<arena_id> empty_at_sweep_;
  std::uint64_t capacity_ = 0;
  std::uint64_t used_ = 0;
};

} // namespace regroup::runtime
