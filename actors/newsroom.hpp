#pragma once

#include "runtime/base/side_thread.hpp"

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

  newsroom(const config& settings, recent_requests requests);

  /// The files that the settings name are written on this thread, until `close`.
  void write_on(runtime::side_thread& writer) { writer_ = &writer; }

  std::optional<failure> subscribe(const caf::actor_addr& listener);
  void unsubscribe(const caf::actor_addr& listener) { std::erase(listeners_, listener); }

  void publish(event news);

  /// What a change in a rank's status means.
  std::vector<event> compare(const device_status& before, const device_status& after);

  flight_record dump() const;

  /// Gives the writer the last that it is to write.
  void close(bool with_trace);

private:
  class record_file;

  recent_requests requests_;
  std::vector<caf::actor_addr> listeners_;
  std::deque<event> recent_;
  std::vector<rank_id> down_;
  runtime::side_thread* writer_ = nullptr;
  std::shared_ptr<record_file> flight_file_;
  std::shared_ptr<record_file> trace_file_;
};

} // namespace regroup::actors
