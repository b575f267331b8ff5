#pragma once

#include <regroup/inspect.hpp>
#include <regroup/protocol.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// Starts a world in `system` and returns at once. Requests wait until it is ready, or fail with
/// `start_failed` if it cannot start.
///
/// The world ends on `shutdown`, when it is sent an exit, or when its last handle is gone and no
/// request is open. The system's destructor waits until its workers have been reaped.
world_actor spawn_world(caf::actor_system& system, config settings = {});

/// The scheduler settings that suit regroup best. Call it before the actor system is made. Idle
/// threads then block instead of napping, so that a reply wakes one at once and a quiet service
/// uses no CPU, and no actor keeps a thread for more than 300 messages.
void tune_scheduler(caf::actor_system_config& settings);

} // namespace regroup
#pragma GCC visibility pop
