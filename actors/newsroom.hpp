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

  /// Unless `file` is empty, an actor with a thread of its own writes it.
  newsroom(caf::actor_system& system, const std::string& file, recent_requests requests);

  std::optional<failure> subscribe(const caf::actor_addr& listener);
  void unsubscribe(const caf::actor_addr& listener) { std::erase(listeners_, listener); }

  void publish(event news);

  /// Publishes what a change in a rank's status means.
  void compare(const device_status& before, const device_status& after);

  flight_record dump() const;

  /// Lets the writer end, once it has written what it has been given.
  void close() { writer_ = nullptr; }

private:
  recent_requests requests_;
  std::vector<caf::actor_addr> listeners_;
  std::deque<event> recent_;
  std::vector<rank_id> down_;
  caf::actor writer_;
};

} // namespace regroup::actors
