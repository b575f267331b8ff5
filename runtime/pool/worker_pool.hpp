#pragma once

#include "runtime/ledger/sinks.hpp"
#include "runtime/link/module_file.hpp"
#include "runtime/link/stored_step.hpp"
#include "runtime/pool/actor_pool.hpp"
#include "runtime/pool/arena_keeper.hpp"

namespace regroup::runtime {

inline constexpr std::size_t most_modules = 256;

/// A worker that is a thread has found the service's context dead, so nothing can go on.
struct context_lost : std::runtime_error {
  context_lost(rank_id where, const std::string& cause) : runtime_error{cause}, rank{where} {}

  rank_id rank;
};

/// The total and free memory of a device, in bytes.
struct memory_reading {
  std::uint64_t total = 0;
  std::uint64_t free = 0;

  friend bool operator==(const memory_reading&, const memory_reading&) = default;
};

/// Is responsible for the workers of a world as its ledger needs them, whether they are on this
/// machine or on nodes. One thread at a time uses it, and no call blocks.
class worker_pool : public command_sink {
public:
  /// Sends the commands that it has been given, and passes on what has arrived. Returns whether
  /// anything moved. Throws `context_lost`.
  virtual bool poll(time_point now) = 0;

  /// Asks, right after a `poll`, to be woken for news, which is `expected` if any worker owes an
  /// answer. The caller may sleep only if this returns true.
  virtual bool try_sleep(time_point now, bool expected) = 0;

  /// Makes the next `poll` look at all workers, and not only at those with work. The caller does
  /// this when it has been woken.
  virtual void look_around() {}

  /// The pool has nothing to do before this time, unless it is woken.
  virtual time_point next_wakeup() const { return never; }

  /// Whether a worker that was lost may still write.
  virtual bool awaits_exit() const = 0;

  /// The device's memory, as the rank's worker has last measured it, or zeroes while there is no
  /// worker.
  virtual memory_reading device_memory(rank_id rank) const = 0;

  /// The arenas that are on this machine.
  virtual const arena_keeper& arenas() const = 0;

  /// Offers users' code to every worker, now and from now on. Throws `std::system_error`.
  virtual void add_module(module_id module, module_kind kind, std::string_view contents) = 0;
  /// Has spares load a module before they are needed, now that a request has loaded it.
  virtual void warm_module(module_id module) = 0;
  /// Drops a module that no request may use any more.
  virtual void drop_module(module_id module) = 0;

  /// Returns null if the pool can run no Python actors.
  virtual actor_pool* actors() { return nullptr; }
};

} // namespace regroup::runtime
