#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/containers/range_set.hpp"
#include "runtime/link/protocol.hpp"

#include <regroup/failure.hpp>

#include <optional>
#include <set>
#include <string_view>

namespace regroup::runtime {

/// This record is small, since a group touches thousands.
struct allocation {
  /// The serial is 0 once no handle may name the allocation.
  std::uint64_t serial = 0;
  rank_id rank = no_rank;
  dtype type = dtype::u8;
  memory_kind kind = memory_kind::device;
  /// The allocation has an arena to itself, and so can be sealed.
  bool own_arena = false;
  std::uint64_t count = 0;
  place memory{};

  std::uint64_t bytes() const { return count * size_of(type); }
};

/// A field is the name that an error gives to an argument, such as `to` or `inputs[2]`.
struct field {
  std::string_view name;
  int index = -1;
};

std::string to_string(field which);

/// Owns the allocations of one world: where each lies, and which of its bytes are lost.
class allocation_table {
public:
  explicit allocation_table(std::uint64_t world) : world_{world} {}

  std::uint32_t add(rank_id rank, memory_kind kind, dtype type, std::uint64_t count,
                    bool own_arena = false);
  /// Adds an allocation of the service's own memory.
  std::uint32_t add_borrowed(rank_id rank, dtype type, std::uint64_t count, std::uint64_t address);
  bool overlaps_borrowed(byte_range addresses) const {
    return !borrowed_.first_in(addresses).empty();
  }
  void set_place(std::uint32_t slot, place block) { slots_[slot].memory = block; }
  /// No handle names the allocation from now on. Open requests may still use it.
  void invalidate(std::uint32_t slot) { slots_[slot].serial = 0; }
  void remove(std::uint32_t slot);

  const allocation& operator[](std::uint32_t slot) const { return slots_[slot]; }

  std::size_t size() const { return slots_.in_use(); }
  /// Iteration also covers free slots, which have no rank.
  auto begin() const { return slots_.begin(); }
  auto end() const { return slots_.end(); }

  bool is_live(allocation_id id) const {
    return id.serial != 0 && id.slot < slots_.slots() && slots_[id.slot].serial == id.serial;
  }

  /// Returns the id of a whole allocation.
  buffer_id id_of(std::uint32_t slot) const;

  place place_of(const region& bytes) const {
    return bytes.empty() ? place{} : slots_[bytes.allocation].memory + bytes.range.begin;
  }

  /// Returns whether a handle that a client sent names elements in a device's memory.
  bool usable(const buffer_id& buffer) const {
    if (buffer.world != world_ || !is_live(buffer.allocation))
      return false;
    const auto& whole = slots_[buffer.allocation.slot];
    return matches(buffer, whole) && inside(buffer, whole) && whole.kind == memory_kind::device;
  }

  /// Says what is wrong with a handle that a client sent, if anything.
  std::optional<failure> check(const buffer_id& buffer, field which,
                               bool may_be_host = false) const;

  // Bytes are lost while their contents are unknown.

  bool any_lost() const { return !lost_.empty(); }
  /// Returns the first of `bytes` that are lost, or an empty range if none are.
  byte_range first_lost(const region& bytes) const;
  void mark_lost(const region& bytes) { lost_[bytes.allocation].insert(bytes.range); }
  /// Marks all that the rank has in device memory.
  void mark_lost(rank_id rank);
  void mark_known(const region& bytes);

  // An allocation is sealed while a request to seal it is open or has succeeded. It is open again
  // once its rank's memory has been lost, since it must then be overwritten.

  bool any_sealed() const { return !seals_.empty(); }
  bool is_sealed(std::uint32_t slot) const { return seals_.contains(slot); }
  void add_seal(std::uint32_t slot) { seals_.insert(slot); }
  void withdraw_seal(std::uint32_t slot) { seals_.extract(slot); }

  void check_invariants() const;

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
  /// The lost bytes are kept by slot. No set is empty.
  std::map<std::uint32_t, range_set> lost_;
  /// These are the addresses of borrowed memory.
  range_set borrowed_;
  std::multiset<std::uint32_t> seals_;
};

/// Returns the bytes of a buffer that has passed `check`.
inline region region_of(const buffer_id& buffer) {
  const auto size = size_of(buffer.type);
  return {buffer.allocation.slot, {buffer.offset * size, (buffer.offset + buffer.count) * size}};
}

} // namespace regroup::runtime
