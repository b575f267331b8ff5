#pragma once

#include "runtime/ledger/ids.hpp"
#include "runtime/link/protocol.hpp"

#include <regroup/failure.hpp>

#include <deque>
#include <utility>
#include <vector>

namespace regroup::runtime {

/// Owns the consequences that are still to be worked off. A part adds here what it cannot do
/// itself, so it needs no reference to the parts above it, and long chains of consequences need no
/// recursion. `ledger::settle` empties the agenda before an input returns.
class agenda {
public:
  void fail_later(entry_ref which, failure why) { failures_.emplace_back(which, std::move(why)); }
  /// The entry has no blocker left.
  void start_later(std::uint32_t index) { starts_.push_back(index); }
  /// The entry may have shares to send.
  void resume_later(entry_ref which) { resumptions_.push_back(which); }
  /// The entries that wait for the rank's memory or its worker may be able to go on.
  void serve_rank_later(rank_id id) { ranks_.push_back(id); }
  /// The team may be able to connect, to launch entries, or to free its slot.
  void serve_team_later(team_id id) { teams_.push_back(id); }
  /// The standby set may have communicators to build, to hand over or to give up.
  void review_standby_later() { standby_ = true; }

  bool has_failure() const { return !failures_.empty(); }
  bool has_start() const { return !starts_.empty(); }
  bool has_resumption() const { return !resumptions_.empty(); }
  bool has_rank() const { return !ranks_.empty(); }
  bool has_team() const { return !teams_.empty(); }
  bool empty() const {
    return !has_failure() && !has_start() && !has_resumption() && !has_rank() && !has_team() &&
           !standby_;
  }

  std::pair<entry_ref, failure> take_failure() { return take_first(failures_); }
  std::uint32_t take_start() { return take_first(starts_); }
  entry_ref take_resumption() { return take_first(resumptions_); }
  rank_id take_rank() { return take_last(ranks_); }
  team_id take_team() { return take_last(teams_); }
  bool take_standby_review() { return standby_ && std::exchange(standby_, false); }

private:
  template <class T>
  static T take_first(std::deque<T>& items) {
    auto item = std::move(items.front());
    items.pop_front();
    return item;
  }

  template <class T>
  static T take_last(std::vector<T>& items) {
    const auto item = items.back();
    items.pop_back();
    return item;
  }

  std::deque<std::pair<entry_ref, failure>> failures_;
  std::deque<std::uint32_t> starts_;
  std::deque<entry_ref> resumptions_;
  std::vector<rank_id> ranks_;
  std::vector<team_id> teams_;
  bool standby_ = false;
};

} // namespace regroup::runtime
