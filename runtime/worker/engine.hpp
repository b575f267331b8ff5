#pragma once

#include "runtime/worker/backend.hpp"

namespace regroup::runtime {

/// Moves data between ranks. The comm thread alone calls it, and no call waits for a peer.
///
/// A communicator's failure is a report. An exception means that the device is lost, and ends the
/// worker.
class engine {
public:
  virtual ~engine() = default;

  /// Leads to `connected` or `comm_failed`, with any `rendezvous` on the way.
  virtual void connect(const runtime::connect& what) = 0;

  /// What another member has published.
  virtual void rendezvous(comm_id comm, byte_view data) = 0;

  /// Queues the items of one or more independent tickets on one communicator. All ranks are given
  /// the same batches, in one order across communicators, so an engine that keeps it cannot
  /// deadlock overlapping teams. A long program comes in parts, one after another.
  virtual void run(std::span<const bound_item> items) = 0;

  /// Leads to `drained` and `closed`. The world ignores what finishes on it from now on.
  virtual void disconnect(comm_id comm) = 0;

  virtual activity poll(reporter& out) = 0;

  /// The CUDA stream that its collectives run on, if there is one.
  virtual void* stream() { return nullptr; }
};

} // namespace regroup::runtime
