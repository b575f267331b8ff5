#pragma once

// The requests on which the Python package builds its actors. They need the workers that it starts
// by `config::worker_template`, and only those understand the messages.

#include <regroup/compute.hpp>
#include <regroup/named_buffers.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// Makes an actor on `ranks`, and later in their spares. It lives as long as the reply's handles.
/// The buffers that it makes are named `name/...`.
struct load_actor {
  using reply = task_library;

  std::string name;
  std::vector<rank_id> ranks;
  std::string image;
  /// The workers of these ranks form a process group, and so are only ever replaced together.
  bool together = false;
  regroup::options options{};
  /// The actor lives until `drop_code`, and `find_library` finds it.
  bool lasts = false;
  /// If there are any, the actor takes these over from a `load`, and makes no first state. Only
  /// their names and handles count. Those that have been sealed are its weights.
  std::vector<named_buffer> restored{};
  /// Of those buffers, the ones whose names begin with this are its records.
  std::string record_prefix{};
};

/// Which of its actor's own buffers a call may write.
enum class actor_writes : std::uint8_t { nothing, records, everything };

/// Runs on each rank of the actor, after its earlier calls have ended in any way. It is always
/// replayable, and all or nothing.
struct call_actor {
  using reply = task_done;

  /// The actor's function "call".
  task_function actor;
  std::string message;
  actor_writes writes = actor_writes::everything;
  /// Buffers that the call uses besides.
  std::vector<argument> arguments{};
  regroup::options options{};
};

} // namespace regroup
#pragma GCC visibility pop
