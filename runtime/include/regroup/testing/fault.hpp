#pragma once

// What can be injected, and where.

#include <regroup/failure.hpp>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace regroup::testing {

enum class fault_kind : std::uint8_t {
  /// The worker is sent SIGKILL.
  kill,
  /// The worker is sent SIGSTOP.
  stop,
  /// The worker has a segmentation fault.
  crash,
  /// A kernel writes to unmapped memory. On the host backend, the worker does.
  illegal_address,
  /// A kernel executes `trap`. On the host backend, the worker executes an illegal instruction.
  trap,
  /// A kernel spins for `length` ahead of the request. On the host backend, the worker does.
  stall,
  /// The worker sleeps for `length`.
  slow,
  /// The worker never goes on, though its process looks healthy.
  hang,
  /// The device refuses the arena that a request needs. It strikes only if the rank must grow.
  out_of_memory,
  /// The engine reports an error instead of the request's completion.
  comm_error,
  /// The engine reports an error instead of connecting.
  comm_init_failure,
  /// The worker never finishes giving up a communicator.
  abort_hang,
  /// The worker's executable is not found.
  spawn_failure,
  /// The worker writes garbage to its link.
  ring_garbage,
  /// The rank's device or context actor is killed, as `actor` says.
  actor_crash,
  /// The actor that sent the request is killed while that is open.
  client_exit,
  /// The request stays where it is until it is released.
  hold,
  /// The request is answered with `error`.
  error,
};

enum class point : std::uint8_t {
  /// The service is about to start a worker, which may be a spare.
  spawn,
  /// A new worker has its context, and is not yet ready.
  start_up,
  /// A worker begins to set up a communicator.
  connect,
  /// A worker begins to set up a communicator for a team that has been connected before.
  rebuild,
  /// A worker is told to give up a communicator.
  abort,
  /// The world takes a request from its mailbox.
  door,
  /// A worker is asked for an arena.
  allocation,
  /// A worker has been sent a collective, a kernel, a task or a built-in operation.
  before_launch,
  /// A collective's output has begun to change. On NCCL and Gloo, a short one may have ended. Other
  /// work has been started.
  in_flight,
  /// The worker has finished its part, and has not said so.
  before_commit,
  /// Work in place is past its commit point, with the buffer untouched.
  after_commit,
  /// Work in place has written its result over half of the buffer, or a backup is being restored.
  restore,
  /// Part of an upload, download or copy has moved.
  in_transfer,
  /// The world has been asked to shut down.
  shutdown,
};

enum class supervisor : std::uint8_t { context, device };

inline constexpr int fault_kinds = static_cast<int>(fault_kind::error) + 1;
inline constexpr int points = static_cast<int>(point::shutdown) + 1;
/// A kernel that stalls ends by itself within this.
inline constexpr std::chrono::seconds longest_fault{60};

/// A fault strikes once, in the first worker that passes its point and matches.
struct fault {
  fault_kind what = fault_kind::kill;
  /// The rank to strike, or `no_rank` for any. On the direct engine, a small collective passes only
  /// through the worker of its team's first rank, and on a GPU every collective does.
  rank_id rank = no_rank;
  /// The point at which the fault strikes. The default is the kind's only point, or else
  /// `before_launch`.
  std::optional<point> at{};
  /// The tag of the request to strike, or 0 for any.
  std::uint64_t tag = 0;
  /// How many matches the fault lets pass first.
  std::uint32_t skip = 0;
  duration length = std::chrono::milliseconds{100};
  supervisor actor = supervisor::context;
  errc error = errc::deadline_exceeded;
  /// The effect that is reported with `error`. With `committed` the request runs, and with any
  /// other it does not.
  regroup::effect effect = regroup::effect::not_started;

  /// Returns `at`, or its default.
  point where() const;

  friend bool operator==(const fault&, const fault&) = default;
};

/// A fault that has struck.
struct landing {
  /// Counts the faults that a harness has been given, from 1.
  std::uint64_t id = 0;
  testing::fault fault{};
  /// The rank that was struck, or `no_rank` at the point `door`.
  rank_id rank = no_rank;
  time_point time{};
};

std::string_view name_of(fault_kind kind);
std::string_view name_of(point at);
std::string_view name_of(supervisor actor);

/// Returns a text such as "kill on rank 1 at in_flight of tag 7".
std::string to_string(const fault& what);

bool can_strike(fault_kind kind, point at);

/// Says why no world could be struck by this fault, if none could.
std::optional<std::string> check(const fault& what);

} // namespace regroup::testing
#pragma GCC visibility pop
