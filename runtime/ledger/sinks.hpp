#pragma once

// The sinks take what comes out of the ledger, and what it hears of workers. No call to a sink may
// call back.

#include "runtime/ledger/ids.hpp"
#include "runtime/link/protocol.hpp"

#include <regroup/events.hpp>
#include <regroup/failure.hpp>

#include <map>
#include <optional>
#include <span>
#include <string>

namespace regroup::runtime {

struct success {
  epoch_id epoch = 0;
  std::uint32_t attempts = 0;
  /// These ranks took part. The span is valid during the call.
  std::span<const rank_id> ranks{};
  /// This is the buffer that `allocate` or `borrow` has made.
  buffer_id buffer{};
  /// The new buffer lies here, if it is in host memory.
  std::optional<place> in_host_memory{};
  duration device_time{};
  /// The request has covered this many bytes, summed over its ranks.
  std::uint64_t bytes = 0;
  /// This has what each of `ranks` has returned, or is empty. The span is valid during the call.
  std::span<const std::string> returned{};
  std::uint64_t graph_steps = 0;
};

/// What has become of the range that a lease could write.
enum class lease_outcome : std::uint8_t { untouched, written, lost };

struct lease_offer {
  entry_ref lease;
  std::uint32_t slot = 0;
  memory_kind kind = memory_kind::device;
  place memory{};
};

/// Takes each request's one reply, and news of communicators and replays.
class reply_sink {
public:
  virtual ~reply_sink() = default;
  virtual void succeed(caller_id caller, const success& result) = 0;
  virtual void fail(caller_id caller, failure why) = 0;
  virtual void tell(const event& /*news*/) {}

  virtual void offer(caller_id /*caller*/, const lease_offer& /*what*/) {}
  /// Nothing can touch this borrowed allocation any more.
  virtual void give_back(std::uint32_t /*slot*/) {}
};

/// Takes commands. Those that name only a rank go to its current worker, and those for a worker
/// that has ended are dropped.
class command_sink {
public:
  virtual ~command_sink() = default;
  virtual void send(rank_id rank, const command& what, byte_view tail) = 0;
  virtual void transfer(rank_id rank, const work_item& what, const payload& data) = 0;

  /// Sends a command about a communicator to a worker that may be retired or on standby. A standby
  /// worker is still reached by that name after it has taken over.
  virtual void send_to(worker_id worker, const command& what, byte_view tail) {
    send(worker.rank, what, tail);
  }

  /// The ledger counts the worker as lost from now on. Unless it was on standby, the ledger still
  /// expects `worker_exited`.
  virtual void kill(worker_id worker, exit_cause why) = 0;

  /// Asks that a standby worker take the place of its rank's, which then lives on as retired.
  virtual void promote(worker_id /*standby*/) {}

  /// Says whether the worker holds users' code, which a fault is then blamed on.
  virtual void entrust(worker_id /*worker*/, bool /*user_code*/) {}

  /// Returns how many of the rank's spares could take over at once.
  virtual int spares(rank_id /*rank*/) const { return 0; }

  /// Returns whether workers share `gates` with the ledger, as those on its own machine do.
  virtual bool has_gates() const { return false; }
  /// Returns whether the worker, which has not exited, will never pass the ticket's gate.
  virtual bool close_gate(worker_id /*worker*/, const ticket& /*which*/) { return false; }

  /// Returns the last attempt that the worker has taken from its link. Only flight records use it.
  virtual std::uint64_t last_taken(worker_id /*worker*/) const { return 0; }
};

/// Takes news of workers to the ledger, or on a node to the world that has the ledger. News of a
/// worker that has been lost is ignored, except for its exit.
class worker_sink {
public:
  virtual ~worker_sink() = default;

  /// `standby` is the number that the worker has had, if it has been on standby. A worker that the
  /// rank still has is retired.
  virtual void worker_ready(rank_id rank, generation_id generation, generation_id standby) = 0;
  /// The rank has this spare for the standby set. It has no other until this one has taken over, or
  /// has been reported as lost. Its exit is not reported.
  virtual void standby_ready(worker_id standby) = 0;
  /// The worker is dying. Its queued work may still write.
  virtual void worker_lost(rank_id rank, generation_id generation, fault_reason reason) = 0;
  /// The worker has been reaped, so nothing that it started can write.
  virtual void worker_exited(rank_id rank, generation_id generation, const exit_cause& end) = 0;

  /// Bytes of a transfer have crossed the link, which counts as progress for `run_limit`.
  virtual void transfer_moved(worker_id worker) = 0;
  /// `what` is untrusted: a report that matches nothing open is ignored.
  virtual void receive(rank_id rank, generation_id generation, const report& what,
                       byte_view tail) = 0;
  /// Returns whether `arena_created` would be taken. If not, nobody will ever drop that arena.
  virtual bool awaits_arena(rank_id rank, arena_id arena) const = 0;

  /// These ranks go down with their device memory, and their workers can write to nothing else.
  /// Their next workers must find its arenas again.
  virtual void node_lost(std::span<const rank_id> ranks, const std::string& cause) = 0;
};

/// Takes the news of whole ranks too, which only the ledger hears.
class rank_sink : public worker_sink {
public:
  virtual void rank_down(rank_id rank, std::string cause) = 0;
  /// This does nothing for a rank that is not down.
  virtual void rank_revived(rank_id rank) = 0;
  /// The sizes of the device arenas that the rank's next worker must find.
  virtual std::map<arena_id, std::uint64_t> device_arenas(rank_id rank) const = 0;
};

} // namespace regroup::runtime
