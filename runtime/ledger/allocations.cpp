#include "runtime/ledger/allocations.hpp"

#include <fmt/core.h>

namespace regroup::runtime {

std::string to_string(field which) {
  return which.index < 0 ? std::string{which.name} : fmt::format("{}[{}]", which.name, which.index);
}

std::uint32_t allocations::add(rank_id rank, memory_kind kind, dtype type, std::uint64_t count) {
  const auto slot = slots_.acquire();
  slots_[slot] = {
      .serial = ++last_serial_, .rank = rank, .type = type, .kind = kind, .count = count};
  return slot;
}

void allocations::remove(std::uint32_t slot) {
  lost_.erase(slot);
  slots_[slot].rank = no_rank;
  slots_.recycle(slot);
}

byte_range allocations::first_lost(const region& bytes) const {
  const auto lost = lost_.find(bytes.allocation);
  return lost == lost_.end() ? byte_range{} : lost->second.first_in(bytes.range);
}

void allocations::mark_lost(rank_id rank) {
  for (std::uint32_t slot = 0; slot < slots_.slots(); ++slot) {
    if (const auto& whole = slots_[slot];
        whole.rank == rank && whole.kind == memory_kind::device && whole.count != 0)
      mark_lost(region{slot, {0, whole.bytes()}});
  }
}

void allocations::mark_known(const region& bytes) {
  const auto lost = lost_.find(bytes.allocation);
  if (lost == lost_.end() || bytes.empty())
    return;
  lost->second.erase(bytes.range);
  if (lost->second.empty())
    lost_.erase(lost);
}

buffer_id allocations::id_of(std::uint32_t slot) const {
  const auto& whole = slots_[slot];
  return {.world = world_,
          .allocation = {slot, whole.serial},
          .count = whole.count,
          .rank = whole.rank,
          .type = whole.type};
}

std::optional<failure> allocations::check(const buffer_id& buffer, field which,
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

} // namespace regroup::runtime
