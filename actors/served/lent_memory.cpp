#include "actors/served/lent_memory.hpp"

namespace regroup::served {

any_reply lent_memory::lend(const service::exported_lease& held) {
  if (leaving_)
    return failure{errc::world_stopped, no_rank, "the connection is closing"};
  const auto where = place_of(held.origin, held.buffer);
  if (!where)
    return where.error();
  *held.outcome = runtime::lease_outcome::lost; // unless the client says otherwise
  leases_[++last_number_] = held;
  return granted_lease{last_number_, *where};
}

any_reply lent_memory::lend(const host_buffer& whole) {
  const auto where = place_of(service::origin_of(whole), whole);
  if (!where)
    return where.error();
  host_buffers_[whole.id().allocation.serial] = whole;
  return granted_host_buffer{whole, *where};
}

void lent_memory::end_lease(std::uint64_t number, std::uint64_t outcome) {
  const auto held = leases_.extract(number);
  if (!held || outcome > static_cast<std::uint64_t>(runtime::lease_outcome::lost))
    throw bad_frame{"it has ended a lease that it does not hold, or in a way that does not exist"};
  *held.mapped().outcome = static_cast<runtime::lease_outcome>(outcome);
}

void lent_memory::keep_only(const std::set<std::uint64_t>& leases) {
  leaving_ = true;
  std::erase_if(leases_, [&](const auto& each) {
    if (!leases.contains(each.first))
      *each.second.outcome = runtime::lease_outcome::untouched;
    return !leases.contains(each.first);
  });
}

std::vector<std::uint64_t> lent_memory::take_gone_arenas() {
  std::vector<std::uint64_t> gone;
  std::erase_if(arenas_, [&](const auto& each) {
    return each.first.expired() && (gone.push_back(each.second), true);
  });
  return gone;
}

result<memory_place> lent_memory::place_of(const service::memory_origin& origin,
                                           const any_buffer& buffer) {
  if (buffer.count() == 0)
    return memory_place{};
  const auto arena = origin.arena.lock();
  if (!arena)
    return failure{errc::data_lost, buffer.rank(), "the buffer's memory has just been lost"};
  const bool is_new = !arenas_.contains(arena);
  if (is_new && !process_.send(*arena->descriptor))
    return failure{errc::overloaded, buffer.rank(),
                   "too many arenas are on their way to this client", effect::rolled_back};
  const auto number = is_new ? arenas_[arena] = ++last_number_ : arenas_.at(arena);
  return memory_place{number, is_new, arena->bytes, origin.offset, origin.gpu};
}

} // namespace regroup::served
