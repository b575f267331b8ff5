#pragma once

#include "runtime/ledger/parts/agenda.hpp"
#include "runtime/ledger/parts/entry_table.hpp"

#include <algorithm>

namespace regroup::runtime {

/// An entry becomes a suspect after this many attempts in which a worker died.
inline constexpr int suspect_after = 2;

/// Owns the order of the suspects, of which only the first may be sent again.
///
/// Requests go to a worker together, so its death does not say which of them killed it. When they
/// run one at a time the harmless ones finish, and only the one that kills goes on counting, up to
/// `max_replays`. Programs are not kept here: `program_runner` makes them run alone.
class suspect_queue {
public:
  suspect_queue(entry_table& entries, agenda& todo) : entries_{entries}, todo_{todo} {}

  void add(entry& e) {
    if (!e.suspicion.suspected())
      e.suspicion.position_ = queue_.add({e.index});
  }

  /// Ends the suspicion of `e`, if there is any, and gives the next suspect its turn.
  void remove(entry& e) {
    if (!e.suspicion.position_)
      return;
    queue_.remove(*e.suspicion.position_);
    e.suspicion.position_.reset();
    todo_.resume_later(e.ref());
    if (!queue_.empty())
      todo_.resume_later(entries_[queue_.front().entry].ref());
  }

  void remove_answered() {
    for (auto* e : entries_.in_queue(queue_)) {
      if (e->answered())
        remove(*e);
    }
  }

  bool awaits_turn(const entry& e) const {
    return e.suspicion.suspected() && queue_.front().entry != e.index;
  }

  void check_invariants(entry_list open) const {
    const auto suspects =
        std::ranges::count_if(open, [](const entry* e) { return e->suspicion.suspected(); });
    ensure(suspects == std::ssize(queue_), "the suspects are in their queue");
  }

private:
  entry_table& entries_;
  agenda& todo_;

  wait_queue queue_;
};

} // namespace regroup::runtime
