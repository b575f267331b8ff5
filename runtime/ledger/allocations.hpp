#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/job.hpp"
#include "runtime/ledger/range_set.hpp"

#include <regroup/failure.hpp>

#include <optional>
#include <string_view>

namespace regroup::runtime {

/// Small, since a group touches thousands.
struct allocation {
  /// 0 once no handle may name it.
  std::uint64_t serial = 0;
  rank_id rank = no_rank;
  dtype type = dtype::u8;
  memory_kind kind = memory_kind::device;
  std::uint64_t count = 0;
  place memory{};

  std::uint64_t bytes() const { return count * size_of(type); }
};

/// How an error names an argument: `to`, or `inputs[2]`.
struct field {
  std::string_view name;
  int index = -1;
};

std::string to_string(field which);

/// The allocations of one world.
class allocations {
public:
  explicit allocations(std::uint64_t world) : world_{world} {}

  std::uint32_t add(rank_id rank, memory_kind kind, dtype type, std::uint64_t count);
  void remove(std::uint32_t slot);

  allocation& operator[](std::uint32_t slot) { return slots_[slot]; }
  const allocation& operator[](std::uint32_t slot) const { return slots_[slot]; }

  std::size_t size() const { return slots_.in_use(); }

  bool is_live(allocation_id id) const {
    return id.serial != 0 && id.slot < slots_.slots() && slots_[id.slot].serial == id.serial;
  }

  /// The id of a whole allocation.
  buffer_id id_of(std::uint32_t slot) const;

  place place_of(const region& bytes) const {
    return bytes.empty() ? place{} : slots_[bytes.allocation].memory + bytes.range.begin;
  }

  /// Whether a handle that a client sent names elements in a device's memory.
  bool usable(const buffer_id& buffer) const {
    if (buffer.world != world_ || !is_live(buffer.allocation))
      return false;
    const auto& whole = slots_[buffer.allocation.slot];
    return matches(buffer, whole) && inside(buffer, whole) && whole.kind == memory_kind::device;
  }

  /// Says what is wrong with a handle that a client sent, if anything.
  std::optional<failure> check(const buffer_id& buffer, field which,
                               bool may_be_host = false) const;

  // Bytes whose contents are unknown.

  bool any_lost() const { return !lost_.empty(); }
  /// The first of `bytes` that are lost. Empty if none are.
  byte_range first_lost(const region& bytes) const;
  void mark_lost(const region& bytes) { lost_[bytes.allocation].insert(bytes.range); }
  /// All that the rank has in device memory.
  void mark_lost(rank_id rank);
  void mark_known(const region& bytes);

private:
  static bool matches(const buffer_id& buffer, const allocation& whole) {
    return buffer.rank == whole.rank && buffer.type == whole.type;
  }

  static bool inside(const buffer_id& buffer, const allocation& whole) {
    return !buffer.out_of_range && buffer.offset <= whole.count &&
           buffer.count <= whole.count - buffer.offset;
  }

  std::uint64_t world_;
  std::uint64_t last_serial_ = 0;
  pool<allocation> slots_;
  /// By slot. No set is empty.
  std::map<std::uint32_t, range_set> lost_;
};

/// The bytes of a buffer that has passed `check`.
inline region region_of(const buffer_id& buffer) {
  const auto size = size_of(buffer.type);
  return {buffer.allocation.slot, {buffer.offset * size, (buffer.offset + buffer.count) * size}};
}

} // namespace regroup::runtime
