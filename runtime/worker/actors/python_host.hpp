#pragma once

// What a worker that is a Python process and its interpreter ask of each other. All calls are made
// on the process's main thread.

#include "runtime/link/protocol.hpp"

#include <regroup/failure.hpp>
#include <regroup/result.hpp>
#include <regroup/task.h>

#include <optional>
#include <string>

namespace regroup::runtime {

/// One of an actor's buffers. The pointer keeps it mapped.
struct seen_buffer {
  std::shared_ptr<std::byte> memory;
  std::uint64_t count = 0;
  dtype type = dtype::u8;
};

struct actor_place {
  rank_id rank = no_rank;
  int member = 0;
  int members = 1;
  /// The GPU's ordinal, or -1 on the host backend.
  int device = -1;
  /// Whether this worker is the one to make the actor's state. Any other finds it made.
  bool creates = false;
  /// The worker's process group, and the descriptor of the file in which that meets, or -1.
  std::uint64_t group = 0;
  int group_file = -1;
  /// Whether this worker loads the actor for the request that makes it.
  bool first = false;
  /// Whether the actor's first state is from a checkpoint.
  bool restored = false;
};

/// Is responsible for one actor's memory in one worker. While any worker but the creator loads the
/// actor, the buffers are throwaway copies.
class actor_site {
public:
  virtual ~actor_site() = default;

  virtual const actor_place& place() const = 0;
  virtual std::optional<seen_buffer> find(const std::string& name) = 0;
  /// Waits until the world has made a buffer of zeroes, unless the actor has one of that name.
  virtual result<seen_buffer> make(const std::string& name, dtype type, std::uint64_t count,
                                   actor_role role) = 0;
  /// These two are those of `actor_device`.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
};

struct actor_reply {
  /// The result, or with an error its cause.
  std::string bytes{};
  std::optional<errc> error{};
  /// The error has left the process group in a state that only its end can undo.
  bool stuck = false;
};

/// Is responsible for the instances of actors. An exception ends the worker.
class python_host {
public:
  virtual ~python_host() = default;

  virtual actor_reply load(module_id actor, std::shared_ptr<actor_site> site,
                           std::string_view image) = 0;
  virtual actor_reply call(module_id actor, std::string_view message,
                           std::span<const regroup_buffer> arguments) = 0;
  virtual void unload(module_id actor) = 0;
};

} // namespace regroup::runtime
