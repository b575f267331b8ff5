#pragma once

#include "actors/supervision.hpp"

#include <map>
#include <string>

namespace regroup::actors {

struct barrier_definition {
  /// These are sorted.
  std::vector<rank_id> ranks;
  duration timeout{};
  bool may_shrink = false;

  friend bool operator==(const barrier_definition&, const barrier_definition&) = default;
};

/// The world hands these to each barrier actor in turn, so that they survive its crash.
using barrier_definitions = std::map<std::string, barrier_definition>;

/// The world passes on barrier requests, and the status of each rank whose state changes.
using barrier_actor = actor_answering<create_barrier, barrier_arrival, destroy_barrier>::extend<
    compat::notice<device_status>, compat::notice<check_deadlines>>;

barrier_actor spawn_barriers(caf::actor_system& system, const caf::actor_addr& world,
                             const config& settings, std::shared_ptr<barrier_definitions> defined);

} // namespace regroup::actors
