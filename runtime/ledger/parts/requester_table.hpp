#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/containers/deadline_queue.hpp"
#include "runtime/ledger/records/entry.hpp"
#include "runtime/ledger/sinks.hpp"
#include "runtime/ledger/terms.hpp"

namespace regroup::runtime {

/// Owns what callers are owed: one reply each, by a deadline, unless they cancel by their tag.
class requester_table {
public:
  explicit requester_table(reply_sink& replies) : replies_{replies} {}

  /// Gives a new entry its first requester.
  void open(entry& e, const terms& how) {
    e.requesters.all_.clear();
    e.requesters.reply_ = entry_requesters::reply::owed;
    e.requesters.tag_ = 0;
    append(e, how);
    deadlines_.add(e.index, how.deadline);
  }

  /// Adds a later arrival to a join, whose deadline is the earliest of its requesters'.
  void add(entry& e, const terms& how);

  /// Counts the entry as answered. The caller sends the replies once it has done all else.
  void mark_answered(entry& e, bool succeeded) {
    auto& own = e.requesters;
    own.reply_ = succeeded ? entry_requesters::reply::success : entry_requesters::reply::failure;
    deadlines_.remove(e.index);
    unanswered_ -= own.all_.size();
    for (const auto& each : own.all_) {
      if (each.tagged)
        tag_nodes_.erase(tags_, each.by_tag);
    }
  }

  void send_success(const entry& e, const success& result) {
    for (const auto& each : e.requesters.all_)
      replies_.succeed(each.caller, result);
  }

  void send_failure(const entry& e, const failure& why);

  std::size_t unanswered() const { return unanswered_; }
  /// The queue has an item for each entry that is not answered.
  const deadline_queue& deadlines() const { return deadlines_; }
  /// Returns the entry of each unanswered requester with this tag.
  std::vector<std::uint32_t> with_tag(std::uint64_t tag) const;

  void check_invariants(entry_list open, time_point next_wakeup) const;

private:
  void append(entry& e, const terms& how) {
    auto& own = e.requesters;
    own.all_.push_back({how.caller, how.tag != 0});
    if (how.tag != 0)
      own.all_.back().by_tag = tag_nodes_.insert(tags_, how.tag, e.index);
    own.tag_ = own.tag_ != 0 ? own.tag_ : how.tag;
    ++unanswered_;
  }

  reply_sink& replies_;

  deadline_queue deadlines_;
  entry_requesters::tag_index tags_;
  node_cache<entry_requesters::tag_index> tag_nodes_;
  std::size_t unanswered_ = 0;
};

} // namespace regroup::runtime
