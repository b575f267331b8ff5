#include "runtime/ledger/parts/requester_table.hpp"

namespace regroup::runtime {

void requester_table::add(entry& e, const terms& how) {
  append(e, how);
  if (deadlines_.deadline_of(e.index) <= how.deadline)
    return;
  deadlines_.remove(e.index);
  deadlines_.add(e.index, how.deadline);
}

void requester_table::send_failure(const entry& e, const failure& why) {
  for (const auto& each : e.requesters.all_)
    replies_.fail(each.caller, why);
}

std::vector<std::uint32_t> requester_table::with_tag(std::uint64_t tag) const {
  std::vector<std::uint32_t> found;
  for (auto [tagged, end] = tags_.equal_range(tag); tagged != end; ++tagged)
    found.push_back(tagged->second);
  return found;
}

void requester_table::check_invariants(entry_list open, time_point next_wakeup) const {
  std::size_t entries = 0;
  std::size_t requesters = 0;
  std::size_t tagged = 0;
  for (const auto* e : open) {
    if (e->answered())
      continue;
    ++entries;
    requesters += e->requesters.all_.size();
    for (const auto& each : e->requesters.all_)
      tagged += each.tagged ? 1 : 0;
  }
  ensure(requesters == unanswered_, "the unanswered requesters are counted");
  ensure(entries == deadlines_.size() && tagged == tags_.size(),
         "a request has its deadline and its tag until it is answered");
  ensure(deadlines_.empty() || next_wakeup <= deadlines_.front().when,
         "the ledger is woken by the earliest deadline");
}

} // namespace regroup::runtime
