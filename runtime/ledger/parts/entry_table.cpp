#include "runtime/ledger/parts/entry_table.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

/// Returns whether an entry of this kind may be in this stage once an input has been worked off.
bool may_rest_in(const job& work, stage at) {
  using enum request_kind;
  switch (at) {
  case stage::waiting: return true;
  case stage::placing: return work.is(allocate) || work.is(collective) || work.is(program);
  case stage::held:
  case stage::computing: return work.is(program);
  case stage::queued: return work.has_team() || work.is_transfer();
  case stage::running:
  case stage::fencing: return work.has_team();
  case stage::local: return work.is(allocate) || work.is(collective) || work.is_transfer();
  case stage::leased: return work.is(lease) || work.is(borrow);
  case stage::unused: break;
  }
  return false;
}

void check_entry(const entry& e) {
  ensure(may_rest_in(e.job, e.at()), "an entry's stage fits its kind");
  ensure(e.is_program() == (e.job.program != nullptr) &&
             (e.is_program() || e.is(request_kind::collective) == e.job.has_team()),
         "an entry's job fits its kind");
  ensure(std::ranges::equal(e.shares, e.job.ranks, {}, &share::rank),
         "an entry has a share for each of its ranks");
  ensure(e.commit == commit_state::uncommitted || e.at() == stage::local,
         "only local work is past its commit point");
  if (e.at() == stage::local || e.at() == stage::computing) {
    const auto open = std::ranges::count_if(e.shares, [](const share& each) {
      return each.state == share::phase::unsent || each.state == share::phase::sent;
    });
    ensure(open != 0 && std::cmp_equal(open, e.unfinished),
           "an entry counts its unfinished shares");
  }
  if (e.at() == stage::leased || !e.answered())
    return;
  ensure(!e.requesters.succeeded(), "only a lease outlives its success");
  ensure(e.attempts.outstanding() != 0 || e.committed() ||
             (e.is_program() && e.job.program->pass == program::pass_kind::restoring),
         "an entry that has failed stays only for a worker, a commit or a restore");
}

} // namespace

std::vector<entry*> entry_table::in_queue(const wait_queue& queue) {
  std::vector<entry*> all;
  for (const auto& each : queue)
    all.push_back(&entries_[each.entry]);
  return all;
}

std::vector<const entry*> entry_table::check_invariants() const {
  std::vector<const entry*> open;
  open.reserve(in_use());
  std::uint64_t staged = 0;
  std::uint64_t code = 0;
  for (const auto& e : entries_) {
    if (e.at() == stage::unused)
      continue;
    check_entry(e);
    open.push_back(&e);
    staged += e.job.payload.bytes;
    code += e.is_program() ? e.job.program->code.size() : 0;
  }
  ensure(open.size() == in_use(), "a slot is in use unless its entry is unused");
  ensure(staged == staged_bytes_ && code == program_bytes_,
         "the bytes of data and instructions are those of the open entries");
  return open;
}

} // namespace regroup::runtime
