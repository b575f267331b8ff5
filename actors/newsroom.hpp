#pragma once

#include <regroup/protocol.hpp>

#include <caf/actor.hpp>

#include <deque>
#include <functional>
#include <vector>

namespace regroup::actors {

/// Tells a world's subscribers of its events, and keeps the last ones for the flight recorder.
class newsroom {
public:
  using recent_requests = std::function<std::vector<request_record>()>;

  /// Each file that `settings` names is written by an actor with a thread of its own.
  newsroom(caf::actor_system& system, const config& settings, recent_requests requests);

  std::optional<failure> subscribe(const caf::actor_addr& listener);
  void unsubscribe(const caf::actor_addr& listener) { std::erase(listeners_, listener); }

  void publish(event news);

  /// What a change in a rank's status means.
  std::vector<event> compare(const device_status& before, const device_status& after);

  flight_record dump() const;

  /// Lets the writers end, once they have written what they have been given.
  void close(bool with_trace);

private:
  recent_requests requests_;
  std::vector<caf::actor_addr> listeners_;
  std::deque<event> recent_;
  std::vector<rank_id> down_;
  caf::actor writer_;
  caf::actor tracer_;
};

} // namespace regroup::actors
