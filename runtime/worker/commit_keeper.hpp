#pragma once

#include "runtime/link/gates.hpp"

#include <map>
#include <vector>

namespace regroup::runtime {

/// Owns the commits that a worker has been sent in advance, until their tickets have their results.
class commit_keeper {
public:
  struct kept {
    segment head;
    std::vector<std::byte> tail;
  };

  explicit commit_keeper(gates& shared) : gates_{shared} {}

  void keep(const segment& head, byte_view tail) {
    waiting_[head.ticket.attempt].push_back({head, {tail.begin(), tail.end()}});
  }

  /// Returns the ticket's commit if that is one segment, or else null.
  const kept* only_segment(const ticket& which) const {
    const auto own = waiting_.find(which.attempt);
    return own != waiting_.end() && own->second.size() == 1 ? own->second.data() : nullptr;
  }

  /// The ticket's other segments have run. Returns whether it goes on, and so is not over yet.
  bool commits(const ticket& which) {
    auto own = waiting_.extract(which.attempt);
    if (!own)
      return false;
    const bool kernel_has_copied = gates_.reached(which) && gates_.is_open(which);
    if (!gates_.pass(which) || kernel_has_copied)
      return false;
    for (auto& each : own.mapped()) {
      each.head.comm = {};
      each.head.gated = false;
      due_.push_back(std::move(each));
    }
    return true;
  }

  bool any_due() const { return !due_.empty(); }
  std::vector<kept> take_due() { return std::exchange(due_, {}); }

  void drop(const ticket& which) { waiting_.erase(which.attempt); }

  /// The resident kernel has finished. The service may take what that has reached as committed.
  void drop(comm_id comm) {
    std::erase_if(waiting_, [&](const auto& each) {
      const auto& head = each.second.front().head;
      return head.comm == comm && !gates_.reached(head.ticket);
    });
  }

private:
  gates& gates_;
  /// The key is the attempt.
  std::map<std::uint64_t, std::vector<kept>> waiting_;
  std::vector<kept> due_;
};

} // namespace regroup::runtime
