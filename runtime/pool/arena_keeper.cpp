#include "runtime/pool/arena_keeper.hpp"

#include <system_error>

namespace regroup::runtime {

std::optional<std::string_view> arena_keeper::keep(const create_arena& made, rank_id owner,
                                                   unique_fd memory) {
  if (!memory)
    return "the service may open no more descriptors (raise ulimit -n)";
  kept next{{.arena = made.arena, .bytes = made.bytes, .kind = made.kind, .address = made.address},
            owner,
            std::make_shared<unique_fd>(std::move(memory))};
  next.for_leases = std::make_shared<service_arena>(next.descriptor, made.bytes);
  try {
    if (made.kind == memory_kind::host)
      next.mapped = std::make_shared<mapping>(*next.descriptor, made.bytes);
  } catch (const std::system_error&) {
    return "the service cannot map it (raise ulimit -v, or vm.max_map_count)";
  }
  arenas_[made.arena] = std::move(next);
  return std::nullopt;
}

std::uint64_t arena_keeper::address_for(const create_arena& wanted, rank_id owner) const {
  if (const auto lost = arenas_.find(wanted.arena); lost != arenas_.end())
    return lost->second.what.address;
  std::map<std::uint64_t, std::uint64_t> taken;
  for (const auto& [id, each] : arenas_) {
    if (each.owner == owner && each.what.address != 0)
      taken[each.what.address] = each.what.bytes;
  }
  auto address = first_arena_address;
  for (auto next = taken.begin(); next != taken.end() && next->first - address < wanted.bytes;
       ++next)
    address = next->first + next->second;
  const bool fits = wanted.bytes <= first_arena_address + arena_address_bytes - address;
  return fits && wanted.kind == memory_kind::device ? address : 0;
}

std::shared_ptr<std::byte> arena_keeper::host_address(place where) const {
  if (where.arena == 0)
    return nullptr;
  const auto& mapped = arenas_.at(where.arena).mapped;
  return {mapped, mapped->bytes().data() + where.offset};
}

} // namespace regroup::runtime
