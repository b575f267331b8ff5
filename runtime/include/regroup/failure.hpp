#pragma once

#include <regroup/ids.hpp>
#include <regroup/rank_set.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

/// Why a request failed. Each code says what to do next.
enum class errc : std::uint8_t {
  /// The request is wrong in itself. Fix it.
  invalid_argument = 1,
  /// A handle is empty, or belongs to another world or to memory that is gone. Allocate anew.
  stale_buffer,
  /// This world's hardware or engine cannot do that. Use another type or operation.
  unsupported,
  /// Too many requests or bytes are open. Wait for replies, then send it again.
  overloaded,
  /// Memory, threads or descriptors ran out, or the request can never fit a limit. Free buffers,
  /// ask for less, or raise the limit that the cause names.
  out_of_memory,
  /// The deadline passed. The effect says whether to send it again.
  deadline_exceeded,
  /// An earlier request that this one depends on failed. Deal with that one.
  dependency_failed,
  /// The request reads a range whose contents are unknown. Overwrite the range.
  data_lost,
  /// A fault cut off a request that may not be replayed. Restore what is lost, and retry.
  interrupted,
  /// The communicator failed repeatedly although every worker lives. The next request tries again.
  communicator_failed,
  /// A rank has spent its restart budget, or lost its GPU or node. Send its device actor `revive`.
  rank_down,
  /// The world could not start on this configuration or machine. Fix that and spawn another.
  start_failed,
  /// The world has ended or is ending. Its buffers end with it.
  world_stopped,
  /// `cancel` reached the request before it started.
  cancelled,
  /// No team, barrier, buffer, code or checkpoint has that name.
  not_found,
  /// A team or barrier of that name exists, and is different. Destroy it or use another name.
  already_exists,
  /// Ranks that joined under one name disagree. The cause says who said what.
  mismatch,
  /// The join would wait for a request that waits for it. Use one order on all ranks.
  would_deadlock,
  /// The rank is already waiting at that barrier. Its first wait stands.
  already_arrived,
  /// The barrier or team was destroyed while the request waited for other ranks.
  destroyed,
  /// Workers that held the request died or got stuck over `max_replays` times. Do not retry.
  poisoned,
  /// The kernel or task faulted or overran `run_limit`, with no other in its worker. Fix it.
  faulted,
  /// A task returned an error, which is the cause.
  task_failed,
  /// A module or library did not compile or load. The cause holds the log.
  load_failed,
  /// A kernel has faulted in the context that the workers share with the service. CUDA gives this
  /// process no other, so restart the service.
  context_lost,
  /// A checkpoint could not be read or written. The cause has the system's reason.
  file_failed,
};

/// What a failed request did to its buffers.
enum class effect : std::uint8_t {
  /// Nothing ran.
  not_started,
  /// The request ran, and every buffer is as it was.
  rolled_back,
  /// The request is past its commit point and will take effect. Do not retry.
  committed,
  /// The ranges in `failure::lost` cannot be read until they are overwritten. All else is intact.
  outputs_lost,
  /// The request may or may not take effect: a served world has not answered in time, or is gone.
  unknown,
};

/// All that is known about a failed request.
struct failure {
  errc code = errc::invalid_argument;
  /// The rank at fault, or `no_rank`.
  rank_id rank = no_rank;
  std::string cause{};
  regroup::effect effect = regroup::effect::not_started;
  /// The ranks that take part, if the request has committed.
  rank_set ranks{};
  /// The lost ranges, as `any_buffer::id` gives them. They come with `outputs_lost`, unless the
  /// world has stopped.
  std::vector<buffer_id> lost{};
};

std::string_view name_of(errc code);
std::string_view name_of(effect outcome);

/// Returns one line for a log, with the code, rank, cause and effect.
std::string to_string(const failure& what);

} // namespace regroup
#pragma GCC visibility pop
