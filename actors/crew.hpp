#pragma once

#include "actors/supervision.hpp"
#include "runtime/dispatcher.hpp"

#include <vector>

namespace regroup::actors {

class front_desk;

/// What a world or a node's session knows of one rank's supervision.
struct crew_member {
  /// The device, or its stand-in.
  device_actor device;
  device_status status;
  /// The worker, while the rank is up.
  process_ptr process{};
};

using crew = std::vector<crew_member>;

/// Take note of what a device has said, and pass its workers on.
void follow(crew_member& member, const device_context_changed& news, runtime::dispatcher& links);
void follow(crew_member& member, const device_changed& news, runtime::dispatcher& links);

/// Null if none has that device.
crew_member* find_by_device(crew& ranks, const caf::actor_addr& device);

/// A device actor ends only if it crashes or is sent an exit. Its worker goes with it, and the
/// rank's memory does not. Returns where its successor starts, and the fault.
std::pair<device_status, event> after_crash(device_status last, const caf::error& reason);

/// Carries out the injected faults that a worker has reached and cannot carry out itself.
void serve_faults(testing::injector& faults, const crew& ranks, front_desk& desk);

/// Lets each rank pass the point `shutdown`.
void strike_at_shutdown(testing::injector& faults, const crew& ranks);

} // namespace regroup::actors
