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

  /// The ticket's other segments have run. Returns whether it goes on, and so is not over yet.
  bool commits(const ticket& which) {
    auto own = waiting_.extract(which.attempt);
    if (!own || !gates_.pass(which))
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
  void drop(comm_id comm) {
    std::erase_if(waiting_,
                  [&](const auto& each) { return each.second.front().head.comm == comm; });
  }

private:
  gates& gates_;
  /// The key is the attempt.
  std::map<std::uint64_t, std::vector<kept>> waiting_;
  std::vector<kept> due_;
};

} // namespace regroup::runtime
