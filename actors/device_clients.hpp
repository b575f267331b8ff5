#pragma once

#include "actors/supervision.hpp"

#include <caf/response_promise.hpp>

#include <map>

namespace regroup::actors {

/// Owns the lists of who watches a device and who waits for its next worker. Only the device may
/// call it.
class device_clients {
public:
  device_clients(rank_id rank, duration timeout) : rank_{rank}, timeout_{timeout} {}

  caf::result<device_status> watch(const caf::actor_addr& listener, const device_status& now) {
    if (auto problem = add_listener(listeners_, listener, rank_))
      return make_error(std::move(*problem));
    return now;
  }

  void unwatch(const caf::actor_addr& listener) { std::erase(listeners_, listener); }

  /// Tells the listeners. A rank that is up also answers those who wait.
  void announce(const device_status& now) {
    for (const auto& listener : listeners_)
      notify<caf::actor>(listener, now);
    if (now.state != device_state::up)
      return;
    for (auto& [deadline, promise] : std::exchange(waiting_, {}))
      promise.deliver(now);
  }

  /// Returns whether the request was accepted.
  template <class Self>
  bool await_worker(Self* self, caf::response_promise promise, std::optional<duration> timeout) {
    constexpr std::size_t most = 4096;
    const auto limit = timeout.value_or(timeout_);
    if (waiting_.size() >= most) {
      promise.deliver(make_error(
          {errc::overloaded, rank_, std::to_string(most) + " requests wait for this rank"}));
      return false;
    }
    if (limit <= duration::zero()) {
      promise.deliver(make_error(
          {errc::deadline_exceeded, rank_, "the deadline passed before the request arrived"}));
      return false;
    }
    waiting_.emplace(runtime::later(std::chrono::steady_clock::now(), limit), std::move(promise));
    timer_.ring_by(self, waiting_.begin()->first);
    return true;
  }

  /// Handles `check_deadlines`. `state` says what they have been waiting for.
  template <class Self>
  void expire(Self* self, const std::string& state) {
    while (!waiting_.empty() && waiting_.begin()->first <= std::chrono::steady_clock::now()) {
      waiting_.begin()->second.deliver(
          make_error({errc::deadline_exceeded, rank_, "the deadline passed while " + state,
                      effect::committed}));
      waiting_.erase(waiting_.begin());
    }
    if (!waiting_.empty())
      timer_.ring_by(self, waiting_.begin()->first);
  }

  void fail_waiting(const failure& why) {
    for (auto& [deadline, promise] : std::exchange(waiting_, {}))
      promise.deliver(make_error(why));
  }

  /// Fails those who wait, for a device that is ending.
  void dismiss(const caf::error& reason) {
    fail_waiting(
        reason_for_end(reason, {errc::world_stopped, rank_, "the device actor has ended"}));
  }

private:
  rank_id rank_;
  duration timeout_;
  std::vector<caf::actor_addr> listeners_;
  std::multimap<time_point, caf::response_promise> waiting_;
  deadline_timer timer_;
};

} // namespace regroup::actors
