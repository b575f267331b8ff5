#pragma once

// What regroup's actors say to each other. Parents hold handles to their children and children only
// addresses of their parents, so that a world ends with its last handle. On a node, a session takes
// the world's part.

#include "runtime/pool/probe.hpp"
#include "runtime/pool/remote/device_command.hpp"
#include "runtime/service/exported_memory.hpp"

#include <regroup/pending.hpp>
#include <regroup/protocol.hpp>
#include <regroup/testing/fault.hpp>

namespace regroup::actors {

using process_ptr = std::shared_ptr<runtime::worker_process>;

/// Context to device: the worker can take commands. `context` numbers the device's contexts.
struct child_ready {
  std::uint64_t context = 0;
  process_ptr process{};
};

/// Context to device: the worker is ending. The next can start while it is being reaped.
struct child_lost {
  std::uint64_t context = 0;
  runtime::exit_cause end;
};

/// Context to device: the worker has been reaped.
struct child_ended {
  std::uint64_t context = 0;
  runtime::exit_cause end;
};

/// World to device: the placement is settled, so workers can be started.
struct placed {
  runtime::worker_spec spec;
};

/// Device to itself, when its back-off is over.
struct start_context {};
struct start_spares {};
/// Device to itself, when it has been down long enough. `outage` counts the times that it has been.
struct revive_itself {
  std::uint64_t outage = 0;
};

/// World to device: the spare with this `worker_process::id` is to take over, and the worker to
/// retire.
struct promote_spare {
  std::uint64_t process = 0;
};

/// World to device, for an injected fault.
struct crash {
  testing::supervisor which = testing::supervisor::context;
};

/// An actor's `deadline_timer` sends this.
struct check_deadlines {};

/// World to barrier actor: a wait, with the ledger's period that began when it came.
struct barrier_arrival {
  using reply = done;

  wait_at_barrier wait;
  std::uint64_t period = 0;
};

/// Barrier actor to world: answer once what came to these ranks before that period is over.
struct flush_ranks {
  using reply = done;

  std::vector<rank_id> ranks;
  std::uint64_t before = 0;
  time_point deadline{};
};

/// A device's state or generation has changed. A rank that is up comes with its worker.
struct device_context_changed {
  device_status status;
  process_ptr process;
  /// The last worker lives on, to finish what it holds.
  bool retires = false;
};

/// A device's status has changed in some other way. A new spare comes with its worker.
struct device_changed {
  device_status status;
  process_ptr spare{};
};

/// A device actor or a proxy has ended, which it does only if it crashes or is sent an exit.
struct device_ended {
  rank_id rank = no_rank;
  std::string reason;
};

/// This goes to a world or a session, for whatever supervises its ranks. An `event` is the fault of
/// a worker or a spare.
struct rank_news {
  std::variant<device_context_changed, device_changed, device_ended, event, runtime::probe_result,
               remote::device_command>
      what;
};

/// Worker host or node connection to world.
struct wake_up {};

/// World to itself, while it polls its links.
struct poll_again {};

/// Client to the actor that runs its callbacks.
struct run_callbacks {
  detail::callback_list::callbacks callbacks;
};

using supervised_device =
    device_actor::extend<compat::notice<placed>, compat::notice<child_ready>,
                         compat::notice<child_lost>, compat::notice<child_ended>,
                         compat::notice<start_context>, compat::notice<start_spares>,
                         compat::notice<revive_itself>, compat::notice<promote_spare>,
                         compat::notice<crash>, compat::notice<check_deadlines>>;

/// The world sends it each status of its device.
using proxy_actor = device_actor::extend<compat::notice<device_status>, compat::notice<crash>,
                                         compat::notice<check_deadlines>>;

using supervising_world =
    world_actor::extend<compat::signature<flush_ranks, done>,
                        compat::signature<service::export_lease, service::exported_lease>,
                        compat::notice<rank_news>, compat::notice<wake_up>,
                        compat::notice<poll_again>>;

} // namespace regroup::actors

// These ids never leave the library, so their order is free.
REGROUP_BEGIN_MESSAGES(regroup_supervision, 150)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::barrier_arrival)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::check_deadlines)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::child_ended)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::child_lost)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::child_ready)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::crash)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::flush_ranks)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::rank_news)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::run_callbacks)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::placed)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::poll_again)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::promote_spare)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::revive_itself)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::start_context)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::start_spares)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::wake_up)
REGROUP_MESSAGE(regroup_supervision, regroup::log_record)
REGROUP_MESSAGE(regroup_supervision, regroup::service::export_lease)
REGROUP_MESSAGE(regroup_supervision, regroup::service::exported_lease)
REGROUP_END_MESSAGES(regroup_supervision)
