#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/job.hpp"
#include "runtime/ledger/range_set.hpp"

#include <regroup/failure.hpp>

#include <optional>
#include <string_view>

namespace regroup::runtime {

struct allocation {
  /// 0 once no handle may name it.
  std::uint64_t serial = 0;
  rank_id rank = no_rank;
  dtype type = dtype::u8;
  std::uint64_t count = 0;
  place memory{};
  /// Bytes whose contents are unknown.
  range_set lost{};

  std::uint64_t bytes() const { return count * size_of(type); }
};

/// How an error names an argument: `to`, or `inputs[2]`.
struct argument {
  std::string_view name;
  int index = -1;
};

std::string to_string(argument which);

/// The allocations of one world.
class allocations {
public:
  explicit allocations(std::uint64_t world) : world_{world} {}

  std::uint32_t add(rank_id rank, dtype type, std::uint64_t count);
  void remove(std::uint32_t slot) { slots_.recycle(slot); }

  allocation& operator[](std::uint32_t slot) { return slots_[slot]; }
  const allocation& operator[](std::uint32_t slot) const { return slots_[slot]; }

  std::size_t size() const { return slots_.in_use(); }

  bool is_live(allocation_id id) const {
    return id.serial != 0 && id.slot < slots_.slots() && slots_[id.slot].serial == id.serial;
  }

  /// The id of a whole allocation.
  buffer_id id_of(std::uint32_t slot) const;

  /// Says what is wrong with a handle that a client sent, if anything.
  std::optional<failure> check(const buffer_id& buffer, argument which) const;

private:
  std::uint64_t world_;
  std::uint64_t last_serial_ = 0;
  pool<allocation> slots_;
};

/// The bytes of a buffer that has passed `check`.
inline region region_of(const buffer_id& buffer) {
  const auto size = size_of(buffer.type);
  return {buffer.allocation.slot, {buffer.offset * size, (buffer.offset + buffer.count) * size}};
}

} // namespace regroup::runtime
