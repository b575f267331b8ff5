#pragma once

// What the world, device and context actors say to each other. Parents hold handles to their
// children and children only addresses of their parents, so that a world ends with its last handle.
// On a node, a session takes the world's part.

#include "actors/remote/device_wish.hpp"
#include "runtime/process/machine.hpp"
#include "runtime/process/probe.hpp"

#include <regroup/error.hpp>
#include <regroup/protocol.hpp>
#include <regroup/testing/fault.hpp>

#include <caf/actor.hpp>

#include <algorithm>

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
  runtime::epitaph end;
};

/// Context to device: the worker has been reaped.
struct child_ended {
  std::uint64_t context = 0;
  runtime::epitaph end;
};

/// World to device: the placement is settled, so workers can be started.
struct placed {
  runtime::worker_spec spec;
};

/// Device to itself, when its back-off is over.
struct start_context {};
struct start_spares {};

/// World to device, for an injected fault.
struct crash {
  testing::supervisor which = testing::supervisor::context;
};

/// From an actor's `deadline_timer`.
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
  regroup::options options{};
};

/// Device to world: its state or generation has changed. A rank that is up comes with its worker.
struct device_context_changed {
  device_status status;
  process_ptr process;
};

/// Device to world: its status has changed in some other way. A new spare comes with its worker.
struct device_changed {
  device_status status;
  process_ptr spare{};
};

/// Machine to world.
struct machine_inspected {
  runtime::probe_result found;
};
struct wake_up {};

/// World to itself, while it polls its links.
struct poll_again {};

using supervised_device =
    device_actor::extend<compat::notice<placed>, compat::notice<child_ready>,
                         compat::notice<child_lost>, compat::notice<child_ended>,
                         compat::notice<start_context>, compat::notice<start_spares>,
                         compat::notice<crash>, compat::notice<check_deadlines>>;

/// The world sends it each status of its device.
using device_stand_in = device_actor::extend<compat::notice<device_status>, compat::notice<crash>,
                                             compat::notice<check_deadlines>>;

/// Devices send it the `event` of each fault.
using supervising_world = world_actor::extend<
    compat::signature<flush_ranks, done>, compat::notice<device_context_changed>,
    compat::notice<device_changed>, compat::notice<event>, compat::notice<machine_inspected>,
    compat::notice<remote::device_wish>, compat::notice<wake_up>, compat::notice<poll_again>>;

/// Sends to an actor if it still exists.
template <class Handle, class Message>
void notify(const caf::actor_addr& receiver, Message message) {
  if (const auto handle = caf::actor_cast<Handle>(receiver))
    compat::post(handle, std::move(message));
}

/// Ends a child of the world, which gives `why` to those who wait for it.
template <class Handle>
void dismiss(const Handle& child, const failure& why) {
  compat::post(caf::actor_cast<caf::actor>(child), caf::exit_msg{child.address(), make_error(why)});
}

/// What `dismiss` has said, or else `otherwise`.
inline failure reason_for_end(const caf::error& reason, failure otherwise) {
  auto given = failure_of(reason);
  return given.code != errc::world_stopped ? std::move(given) : std::move(otherwise);
}

/// Forgets the listeners that have ended, and adds this one unless it is there.
inline std::optional<failure> add_listener(std::vector<caf::actor_addr>& all,
                                           const caf::actor_addr& listener, rank_id rank) {
  constexpr std::size_t most = 4096;
  if (!listener)
    return failure{errc::invalid_argument, rank, "listener is an empty address"};
  std::erase_if(all, [&](const caf::actor_addr& known) {
    return known == listener || !caf::actor_cast<caf::strong_actor_ptr>(known);
  });
  if (all.size() >= most)
    return failure{errc::overloaded, rank,
                   "there are " + std::to_string(most) + " listeners, which is the limit"};
  all.push_back(listener);
  return std::nullopt;
}

/// CAF cannot cancel a delayed message, so one is sent only if none would come in time. The actor
/// must ask again for its earliest deadline after each `check_deadlines`.
class deadline_timer {
public:
  template <class Self>
  void ring_by(Self* self, time_point deadline) {
    const auto now = std::chrono::steady_clock::now();
    if (due_ > now && due_ <= deadline)
      return;
    due_ = std::clamp<time_point>(deadline, now, now + std::chrono::hours{1});
    compat::post_after(self, due_ - now, check_deadlines{});
  }

  /// False for a message that an earlier deadline has overtaken.
  bool is_due() const { return due_ <= std::chrono::steady_clock::now(); }

private:
  time_point due_{};
};

/// Whether a world must give up its start for this fault. Once the rank has had a worker, the cause
/// may pass.
inline bool stops_start(const event& fault, const device_status& device) {
  return device.generation == 0 && (fault.reason == fault_reason::wrong_version ||
                                    fault.reason == fault_reason::resource_limit);
}

/// The error for requests that need a rank which is down.
inline failure down_failure(const device_status& device) {
  return {errc::rank_down, device.rank, device.down_cause};
}

/// `last` is where a predecessor left off, or a fresh status with the rank.
supervised_device spawn_device(caf::actor_system& system, const caf::actor_addr& parent,
                               std::shared_ptr<runtime::machine> host, const config& settings,
                               device_status last);

device_stand_in spawn_stand_in(caf::actor_system& system, const caf::actor_addr& world,
                               duration timeout, device_status last);

/// Lives as long as one worker. If it is made to end first, it kills the worker.
caf::actor spawn_context(caf::actor_system& system, const caf::actor_addr& device,
                         std::shared_ptr<runtime::machine> host, runtime::worker_spec spec,
                         std::uint64_t number);

/// Once it is sent `wake_up`, it has a thread `wait` for the last worker. The actor
/// system's destructor waits for that, so no worker outlives the system. It must exist from the
/// start, since CAF 1 stops waiting for a world before it calls its `on_exit`.
caf::actor spawn_reaper(caf::actor_system& system, std::function<void()> wait);

} // namespace regroup::actors

REGROUP_BEGIN_MESSAGES(regroup_supervision, 150)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::barrier_arrival)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::check_deadlines)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::child_ended)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::child_lost)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::child_ready)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::crash)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::device_changed)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::device_context_changed)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::flush_ranks)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::machine_inspected)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::placed)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::poll_again)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::start_context)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::start_spares)
REGROUP_MESSAGE(regroup_supervision, regroup::actors::wake_up)
REGROUP_MESSAGE(regroup_supervision, regroup::log_record)
REGROUP_MESSAGE(regroup_supervision, regroup::remote::device_wish)
REGROUP_END_MESSAGES(regroup_supervision)
