#pragma once

#include "runtime/link/endpoint.hpp"

namespace regroup::runtime {

/// A worker's life, as the service knows it.
enum class life : std::uint8_t {
  running,
  /// The worker has been killed, or its socket has closed. Work that it queued on a GPU can still
  /// write.
  dying,
  /// The worker has been reaped. Nothing that it started can write.
  exited,
};

/// Is responsible for the world's connection to one worker. One thread at a time uses it, and no
/// call blocks. Any call that moves data may throw `link_corrupt`.
class link {
public:
  virtual ~link() = default;

  virtual void send(const command& what, byte_view tail, shared_fd descriptor) = 0;

  /// Sends an upload or download item, and moves its bytes as the worker gets to them.
  virtual void transfer(const work_item& next, const payload& data) = 0;

  virtual std::optional<delivery<report>> receive() = 0;

  /// Sends what is waiting. Returns whether anything moved, either way, since the last call.
  virtual bool flush() = 0;

  /// Whether bytes of a transfer have moved since the last call.
  virtual bool transferred() = 0;

  /// These two calls work as those of `endpoint` do.
  virtual void request_wakeup() = 0;
  virtual void cancel_wakeup() = 0;

  /// Whether `send` has been given more than has fitted so far.
  virtual bool backlogged() const = 0;
  virtual std::uint64_t last_taken() const = 0;
  /// This is as in `link_memory`, and untrusted.
  virtual time_point call_due() const = 0;

  /// Returns whether the gate has closed before the worker could pass it. The worker may be dead.
  virtual bool close_gate(const ticket& which) = 0;

  /// The device's memory, as the worker has last measured it. The figures are untrusted.
  virtual const memory_gauges& gauges() const = 0;

  /// Says whether the worker holds users' code, which a fault is then blamed on.
  virtual void entrust(bool user_code) = 0;

  /// Says whether the worker, as a spare, could take over at once.
  virtual void set_warm(bool warm) = 0;

  /// Says that the worker belongs to the standby set, so that its rank prefers it to other spares.
  virtual void set_standby() = 0;

  /// Returns a number that is the same for two links to one worker, and for no others.
  virtual std::uint64_t serial() const = 0;
  virtual life state() const = 0;
  /// Why a worker that is not running has ended.
  virtual fault_reason reason() const = 0;
  /// All that is known of the worker's end, once it has exited.
  virtual exit_cause end() const = 0;
  virtual void kill(exit_cause why) = 0;
};

} // namespace regroup::runtime
