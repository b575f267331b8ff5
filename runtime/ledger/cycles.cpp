// Finds an arrival at a join that closes a cycle of waits.
//
// Every entry is higher than all that it waits for. A new one is the highest, and only an arrival
// gives an older one something to wait for. So a cycle passes through that join, and otherwise only
// through entries that are higher. If there is none, those are moved below the join, and as far
// down as they can go, so that later arrivals need not search them again. Levels start above 0, and
// the search takes along all blockers that are still there, since they would keep the others up.

#include "runtime/ledger/ledger.hpp"

#include <algorithm>
#include <unordered_set>

namespace regroup::runtime {

void ledger::find_blockers(const entry& e, std::vector<std::uint32_t>& blockers) {
  for (const auto& claim : e.claims)
    order_.find_blockers(claim.id, blockers);
  for (const auto& owed : e.requesters) {
    if (const auto* earlier = owed.after.index == none ? nullptr : find(owed.after);
        earlier != nullptr && !earlier->answered)
      blockers.push_back(earlier->index);
  }
}

bool ledger::waits_for_itself(const entry& origin) {
  std::vector<std::uint32_t> open;
  find_blockers(origin, open);
  std::erase_if(open, [&](std::uint32_t index) { return entries_[index].height < origin.height; });

  std::unordered_set<std::uint32_t> seen;
  std::vector<entry*> moved;
  const auto lowest_searched = std::min<std::int64_t>(origin.height.level, 1);
  auto level = lowest_searched - 1;
  while (!open.empty()) {
    auto& e = entries_[open.back()];
    open.pop_back();
    if (&e == &origin)
      return true;
    if (e.height.level < lowest_searched) {
      level = std::max(level, e.height.level);
    } else if (seen.insert(e.index).second) {
      moved.push_back(&e);
      find_blockers(e, open);
    }
  }
  std::ranges::sort(moved, {}, &entry::height);
  for (auto* e : moved)
    e->height = {level, ++last_move_};
  return false;
}

} // namespace regroup::runtime
