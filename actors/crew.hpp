#pragma once

#include "actors/front_desk.hpp"
#include "actors/supervision.hpp"

#include <vector>

namespace regroup::actors {

/// What a world knows of one rank's supervision.
struct crew_member {
  supervised_device device;
  device_status status;
  /// The worker, while the rank is up.
  process_ptr process{};
};

using crew = std::vector<crew_member>;

/// Take note of what a device has said, and pass its workers on.
void follow(crew& ranks, const device_context_changed& news, runtime::dispatcher& links);
void follow(crew& ranks, const device_changed& news, runtime::dispatcher& links);

/// Carries out the injected faults that a worker has reached and cannot carry out itself.
void serve_faults(testing::injector& faults, const crew& ranks, front_desk& desk);

/// Lets each rank pass the point `shutdown`.
void strike_at_shutdown(testing::injector& faults, const crew& ranks);

} // namespace regroup::actors
