#include "runtime/ledger/parts/allocation_table.hpp"

#include "runtime/base/ensure.hpp"

#include <fmt/core.h>

namespace regroup::runtime {

std::string to_string(field which) {
  return which.index < 0 ? std::string{which.name} : fmt::format("{}[{}]", which.name, which.index);
}

std::uint32_t allocation_table::add(rank_id rank, memory_kind kind, dtype type, std::uint64_t count,
                                    bool own_arena) {
  const auto slot = slots_.acquire();
  slots_[slot] = {.serial = ++last_serial_,
                  .rank = rank,
                  .type = type,
                  .kind = kind,
                  .own_arena = own_arena,
                  .count = count};
  return slot;
}

std::uint32_t allocation_table::add_borrowed(rank_id rank, dtype type, std::uint64_t count,
                                             std::uint64_t address) {
  const auto slot = add(rank, memory_kind::device, type, count);
  set_place(slot, {borrowed_arena, address});
  if (count != 0)
    borrowed_.insert({address, address + slots_[slot].bytes()});
  return slot;
}

void allocation_table::remove(std::uint32_t slot) {
  if (const auto& gone = slots_[slot]; gone.memory.arena == borrowed_arena && gone.count != 0)
    borrowed_.erase({gone.memory.offset, gone.memory.offset + gone.bytes()});
  lost_.erase(slot);
  seals_.erase(slot);
  slots_[slot].rank = no_rank;
  slots_.recycle(slot);
}

byte_range allocation_table::first_lost(const region& bytes) const {
  const auto lost = lost_.find(bytes.allocation);
  return lost == lost_.end() ? byte_range{} : lost->second.first_in(bytes.range);
}

void allocation_table::mark_lost(rank_id rank) {
  for (std::uint32_t slot = 0; slot < slots_.slots(); ++slot) {
    if (const auto& whole = slots_[slot];
        whole.rank == rank && whole.kind == memory_kind::device && whole.count != 0) {
      mark_lost(region{slot, {0, whole.bytes()}});
      seals_.erase(slot);
    }
  }
}

void allocation_table::mark_known(const region& bytes) {
  const auto lost = lost_.find(bytes.allocation);
  if (lost == lost_.end() || bytes.empty())
    return;
  lost->second.erase(bytes.range);
  if (lost->second.empty())
    lost_.erase(lost);
}

buffer_id allocation_table::id_of(std::uint32_t slot) const {
  const auto& whole = slots_[slot];
  return {.world = world_,
          .allocation = {slot, whole.serial},
          .count = whole.count,
          .rank = whole.rank,
          .type = whole.type};
}

std::optional<failure> allocation_table::check(const buffer_id& buffer, field which,
                                               bool may_be_host) const {
  const auto refuse = [&](errc code, std::string_view problem) {
    const auto rank = buffer.rank == no_rank ? which.index : buffer.rank;
    return failure{code, rank, fmt::format("{} {}", to_string(which), problem)};
  };
  if (buffer.world == 0)
    return refuse(errc::stale_buffer, "is an empty handle");
  if (buffer.world != world_)
    return refuse(errc::stale_buffer, "belongs to another world");
  if (!is_live(buffer.allocation))
    return refuse(errc::stale_buffer, "names memory that is gone");
  const auto& whole = slots_[buffer.allocation.slot];
  if (!matches(buffer, whole))
    return refuse(errc::stale_buffer, "does not match its allocation");
  if (!inside(buffer, whole))
    return refuse(errc::invalid_argument, "is a slice that reaches past the end of its buffer");
  if (whole.kind == memory_kind::host && !may_be_host)
    return refuse(errc::invalid_argument,
                  "is a host buffer, which only copy moves data to or from");
  return std::nullopt;
}

void allocation_table::check_invariants() const {
  for (const auto& [slot, bytes] : lost_)
    ensure(slots_[slot].rank != no_rank && !bytes.empty(), "lost bytes belong to an allocation");
}

} // namespace regroup::runtime
