#include "runtime/ledger/parts/actor_calls.hpp"

#include "runtime/ledger/parts/memory_placer.hpp"
#include "runtime/ledger/records/staging.hpp"

namespace regroup::runtime {

void actor_calls::add(entry& e) {
  auto& calls = open_[e.job.actor()];
  if (!calls.empty())
    dependency_tracker::block(e);
  calls.emplace_hint(calls.end(), e.serial, e.index);
  ++size_;
}

void actor_calls::remove(const entry& e) {
  auto& calls = open_.at(e.job.actor());
  const bool first = calls.begin()->first == e.serial;
  size_ -= calls.erase(e.serial);
  if (calls.empty())
    open_.erase(e.job.actor());
  else if (first)
    dependencies_.unblock(entries_[calls.begin()->second].ref());
}

/// Nothing else has a claim on the buffer yet, so claims in the order of the calls block none that
/// has begun.
void actor_calls::extend(module_id actor, const buffer_id& made, actor_role role) {
  const auto calls = open_.find(actor);
  if (calls == open_.end() || made.count == 0)
    return;
  dependencies_.claim_deferred();
  for (const auto& [serial, index] : calls->second) {
    auto& e = entries_[index];
    auto& run = *e.job.program;
    const auto own = std::ranges::find(e.shares, made.rank, &share::rank);
    if (run.loads || own == e.shares.end() || own->state == share::phase::idle)
      continue;
    const bool writes = role < run.first_read_role;
    const bool has_scratch = e.at() != stage::waiting;
    const auto member = static_cast<std::uint32_t>(own - e.shares.begin());
    run.uses.push_back(
        {member, region_of(made), writes ? access::update : access::read, has_scratch});
    dependencies_.claim_use(e, run.uses.back());
    if (writes && !std::exchange(run.backs_up, true))
      run.saved = has_scratch;
    if (!has_scratch)
      memory_placer::set_need(*own, scratch_bytes(e.job, member));
  }
}

void actor_calls::check_invariants(entry_list open) const {
  auto calls = std::ranges::count_if(open, [](const entry* e) { return e->job.actor() != 0; });
  ensure(std::cmp_equal(calls, size_), "the calls of actors are counted");
  for (const auto& [actor, own] : open_) {
    calls -= std::ssize(own);
    for (const auto& [serial, index] : own)
      ensure(serial == own.begin()->first || entries_[index].at() == stage::waiting,
             "only the first of an actor's calls has begun");
  }
  ensure(calls == 0, "each call of an actor has its place");
}

} // namespace regroup::runtime
