// Memory that the service itself touches. A lease is an entry that keeps its claim after its reply,
// until the service ends it. Borrowed memory is an allocation that begins under such a lease.

#include "runtime/ledger/ledger.hpp"

namespace regroup::runtime {
namespace {

byte_range addresses_of(const allocation& borrowed) {
  return {borrowed.memory.offset, borrowed.memory.offset + borrowed.bytes()};
}

} // namespace

void ledger::lease(const terms& how, const buffer_id& buffer, access mode) {
  auto problem = check_open();
  if (!problem)
    problem = allocations_.check(buffer, {"buffer"}, true);
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  draft_local(buffer.rank, step_kind::lease,
              {.input = mode != access::write ? region_of(buffer) : region{},
               .output = mode != access::read ? region_of(buffer) : region{}});
  admit(how);
}

void ledger::borrow(const terms& how, rank_id rank, dtype type, std::uint64_t count,
                    std::uint64_t address) {
  const allocation offered{.type = type, .count = count, .memory = {borrowed_arena, address}};
  auto problem = [&]() -> std::optional<failure> {
    if (auto wrong = check_allocation(rank, type, count))
      return wrong;
    if ((address == 0 && count != 0) || address % size_of(type) != 0 ||
        address > ~std::uint64_t{0} - offered.bytes())
      return invalid(rank, "memory is null, or not aligned for {}", name_of(type));
    if (!borrowed_.first_in(addresses_of(offered)).empty())
      return failure{errc::already_exists, rank,
                     "memory overlaps some that is borrowed, and has not been given back"};
    return std::nullopt;
  }();
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  const auto slot = allocations_.add(rank, memory_kind::device, type, count);
  allocations_[slot].memory = offered.memory;
  if (count != 0)
    borrowed_.insert(addresses_of(offered));
  draft_local(rank, step_kind::lease, {.output = {slot, {0, offered.bytes()}}});
  auto& e = open_entry(how);
  e.creates = slot;
  enter(e, how);
}

void ledger::offer_lease(entry& e) {
  const auto& used = e.job.parts.front();
  const auto& bytes = used.output.allocation != none ? used.output : used.input;
  const auto& whole = allocations_[bytes.allocation];
  claim_deferred();
  e.at = stage::leased;
  replies_.offer(e.requesters.front().caller,
                 {e.ref(), bytes.allocation, whole.kind, whole.memory + bytes.range.begin});
}

std::optional<caller_id> ledger::caller_of(entry_ref lease) {
  return find(lease) != nullptr ? caller_of(lease.index) : std::nullopt;
}

void ledger::grant(entry_ref lease, std::optional<failure> refusal) {
  auto& e = entries_[lease.index];
  if (refusal) {
    refusal->rank = e.job.ranks.front();
    fail(e, std::move(*refusal));
  } else {
    succeed(e);
  }
  settle();
}

/// To a barrier, it is over now.
void ledger::begin_lease(entry& e) {
  ++leases_;
  e.committed = false;
  e.shares.front().state = share::phase::idle;
  leave_backlog(e.shares.front());
}

void ledger::end_lease(entry_ref lease, lease_outcome how) {
  auto& e = entries_[lease.index];
  if (const auto& range = e.job.parts.front().output;
      !range.empty() && how != lease_outcome::untouched) {
    const bool memory_lost =
        wiped(e, e.shares.front()) && allocations_[range.allocation].kind == memory_kind::device;
    if (how == lease_outcome::written && !memory_lost)
      allocations_.mark_known(range);
    else
      allocations_.mark_lost(range);
  }
  --leases_;
  retire(e);
  settle();
}

void ledger::return_borrowed(std::uint32_t slot) {
  if (allocations_[slot].count != 0)
    borrowed_.erase(addresses_of(allocations_[slot]));
  replies_.give_back(slot);
}

} // namespace regroup::runtime
