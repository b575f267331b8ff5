#pragma once

#include "runtime/base/side_thread.hpp"

#include <regroup/config.hpp>
#include <regroup/events.hpp>
#include <regroup/status.hpp>

#include <deque>
#include <functional>
#include <vector>

namespace regroup::service {

/// Owns a world's last events, and the files that its flight records and its trace go to.
class event_publisher {
public:
  using recent_requests = std::function<std::vector<request_record>()>;

  event_publisher(const config& settings, recent_requests requests);

  /// The files that the settings name are written on this thread, until `close`.
  void write_on(runtime::side_thread& writer) { writer_ = &writer; }

  /// Keeps the event, and gives it to `listeners` unless that is empty. A worker's fault gets a
  /// flight record if anyone will read it.
  void publish(event news, const std::function<void(const event&)>& listeners);

  /// Returns the events that a change in a rank's status amounts to.
  std::vector<event> compare(const device_status& before, const device_status& after);

  flight_record dump() const;

  /// Gives the writer the last records that it is to write.
  void close(bool with_trace);

private:
  class record_file;

  recent_requests requests_;
  std::deque<event> recent_;
  std::vector<rank_id> down_;
  runtime::side_thread* writer_ = nullptr;
  std::shared_ptr<record_file> flight_file_;
  std::shared_ptr<record_file> trace_file_;
};

} // namespace regroup::service
