#include "runtime/pool/arena_keeper.hpp"

#include <system_error>

namespace regroup::runtime {

std::optional<std::string_view> arena_keeper::keep(const create_arena& made, rank_id owner,
                                                   unique_fd memory) {
  if (!memory)
    return "the service may open no more descriptors (raise ulimit -n)";
  kept next{
      {made.arena, made.bytes, made.kind}, owner, std::make_shared<unique_fd>(std::move(memory))};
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

std::shared_ptr<std::byte> arena_keeper::host_address(place where) const {
  if (where.arena == 0)
    return nullptr;
  const auto& mapped = arenas_.at(where.arena).mapped;
  return {mapped, mapped->bytes().data() + where.offset};
}

} // namespace regroup::runtime
