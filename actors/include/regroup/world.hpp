#pragma once

#include <regroup/config.hpp>
#include <regroup/machine.hpp>
#include <regroup/protocol.hpp>
#include <regroup/result.hpp>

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

/// Names the first setting that no machine could satisfy.
std::optional<failure> validate(const config& settings);

/// What a worker finds on this machine. Blocks for as long as the driver takes to load.
result<machine_info> inspect_machine(const config& settings = {});

/// Where a world with these settings would run on such a machine, or why it would not start.
result<placement> plan_placement(const config& settings, const machine_info& machine);

/// The worker executable that a world with these settings would run, whether it exists or not.
std::string find_worker(const config& settings = {});

/// Of the library that is loaded, such as "0.1.0".
std::string_view version();

/// That it was built with, such as "0.17.6".
std::string caf_version();

} // namespace regroup
#pragma GCC visibility pop
