#pragma once

// What a world tells its subscribers, and what its flight recorder keeps.

#include <regroup/failure.hpp>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

enum class event_kind : std::uint8_t {
  /// A worker or a communicator has failed.
  fault,
  /// A rank has a new worker.
  generation,
  /// A team's communicator has been connected again.
  rebuild,
  /// A request that was cut off has been sent again.
  replay,
  /// A rank has spent its restart budget, or lost its GPU or its node.
  rank_down,
  /// A rank that was down has a worker again.
  rank_up,
};

/// What the watchdog found.
enum class fault_reason : std::uint8_t {
  none,
  /// The worker's process ended: by a signal, a kernel's fault or an error of its own.
  died,
  /// The worker stayed stopped for `stop_grace`.
  stopped,
  /// The worker runs, but has made no progress within a limit. One that only waits for it is not
  /// stuck.
  stuck,
  /// The worker wrote garbage to its link.
  garbled,
  /// The worker never became ready.
  start_failed,
  /// The worker's context or device actor ended.
  supervisor_ended,
  /// A communicator reported an error, or did not connect or finish in time.
  communicator,
  /// The worker was healthy, and was replaced on request.
  requested,
  /// The worker was built from another version of regroup.
  wrong_version,
  /// The worker is a thread, and the service's CUDA context is dead.
  context_lost,
  /// The worker's node has ended, frozen or been cut off, and the rank's buffers are lost.
  node_lost,
  /// The worker lacked memory, threads, descriptors or a context. That spends no restart budget.
  resource_limit,
  /// The worker's GPU is gone, or its memory cannot be trusted. The buffers of all ranks there are
  /// lost.
  device_lost,
};

struct flight_record;

/// Fields that do not apply to the kind keep their defaults.
struct event {
  event_kind kind = event_kind::fault;
  time_point time{};
  rank_id rank = no_rank;
  generation_id generation = 0;
  /// The fault was a spare's, and so has disturbed no request.
  bool spare = false;
  /// The team's name, which is empty for the team of all ranks.
  std::string team{};
  epoch_id epoch = 0;
  std::uint64_t tag = 0;
  fault_reason reason = fault_reason::none;
  std::string cause{};
  /// The flight record at the time of a fault. Only a fault that a subscriber is sent has one.
  std::shared_ptr<const flight_record> flight{};
};

/// How far one rank has got with a request.
enum class progress : std::uint8_t {
  /// The rank's worker has not been sent the request.
  waiting,
  /// The worker has been sent the request, and has not looked at it.
  sent,
  taken,
  /// A fault has ended the attempt.
  cut_off,
  finished,
  /// The rank has no part, or another rank's worker does it.
  passive,
};

struct rank_progress {
  rank_id rank = no_rank;
  progress state = progress::waiting;
};

/// What the flight recorder keeps of one request. A time that has not come is the clock's epoch.
struct request_record {
  /// Counts the requests that the world has accepted.
  std::uint64_t serial = 0;
  std::uint64_t tag = 0;
  /// The kind of request, such as "all_reduce", "group" or "upload".
  std::string_view operation{};
  std::string team{};
  /// What an open request waits for, or "answered".
  std::string_view stage{};
  std::uint32_t attempts = 0;
  epoch_id epoch = 0;
  std::optional<errc> error{};
  time_point accepted{};
  time_point started{};
  /// When the last attempt that was cut off could no longer write.
  time_point fenced{};
  time_point answered{};
  std::vector<rank_progress> ranks{};
};

struct flight_record {
  time_point time{};
  /// The last requests that were answered and the oldest that are open, in the order of their
  /// arrival.
  std::vector<request_record> requests{};
  /// The last events, oldest first.
  std::vector<event> events{};
};

std::string_view name_of(event_kind kind);
std::string_view name_of(fault_reason reason);
std::string_view name_of(progress state);

/// Describes the event in one line for a log.
std::string to_string(const event& what);

/// Times are in milliseconds before the record was made.
std::string to_json(const flight_record& record);

/// Returns the record in the Trace Event Format, which Perfetto opens. Times are those of
/// `CLOCK_MONOTONIC`.
std::string to_trace(const flight_record& record);

} // namespace regroup
#pragma GCC visibility pop
