#pragma once

#include "runtime/ledger/ledger.hpp"

#include <stdexcept>

namespace regroup::runtime {

/// Workers that do no work, and whose answers wait until they are asked for.
class instant_workers final : public command_sink, public reply_sink {
public:
  void send(rank_id rank, const command& what, byte_view /*tail*/) override {
    if (const auto* work = std::get_if<work_item>(&what)) {
      if (work->last)
        answers_.emplace_back(rank, finished{work->ticket});
    } else if (const auto* piece = std::get_if<segment>(&what)) {
      answers_.emplace_back(rank, finished{piece->ticket});
    } else if (const auto* join = std::get_if<connect>(&what)) {
      answers_.emplace_back(rank, connected{join->comm});
    } else if (const auto* grow = std::get_if<create_arena>(&what)) {
      answers_.emplace_back(rank, arena_created{grow->arena});
    } else if (const auto* leave = std::get_if<disconnect>(&what)) {
      answers_.emplace_back(rank, drained{leave->comm});
      answers_.emplace_back(rank, closed{leave->comm});
    }
  }
  void transfer(rank_id rank, const work_item& what, const payload& /*data*/) override {
    answers_.emplace_back(rank, finished{what.ticket});
  }
  void kill(worker_id /*worker*/, exit_cause why) override { throw std::runtime_error{why.cause}; }
  void succeed(caller_id /*caller*/, const success& result) override { last = result.buffer; }
  void fail(caller_id /*caller*/, failure why) override { failures_.try_emplace(why.code, why); }
  void offer(caller_id /*caller*/, const lease_offer& what) override {
    offers.push_back(what.lease);
  }

  /// Stops early if no answer is left.
  void answer_until(ledger& core, std::size_t open) {
    while (core.unanswered() > open && !answers_.empty()) {
      const auto [rank, answer] = answers_.front();
      answers_.pop_front();
      core.receive(rank, core.rank(rank).generation, answer, {});
    }
  }

  /// Throws unless some requests have failed with `error`, and none for another reason.
  void expect(std::optional<errc> error) const {
    for (const auto& [code, why] : failures_) {
      if (code != error && code != errc::dependency_failed)
        throw std::runtime_error{why.cause};
    }
    if (error && !failures_.contains(*error))
      throw std::runtime_error{"no request has failed as it should"};
  }

  buffer_id last;
  std::deque<entry_ref> offers;

private:
  std::deque<std::pair<rank_id, report>> answers_;
  std::map<errc, failure> failures_;
};

} // namespace regroup::runtime
