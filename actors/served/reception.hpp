#pragma once

#include "actors/remote/network.hpp"
#include "actors/served/allowance.hpp"
#include "runtime/pool/log_writer.hpp"

namespace regroup::served {

/// Starts the broker that accepts clients at these sockets, and gives each a session. It ends soon
/// after the world does. The log must outlive the network.
caf::actor spawn_reception(remote::network& net, std::vector<runtime::unique_fd> listening,
                           const caf::actor& world, const world_terms& terms,
                           runtime::log_writer& log);

} // namespace regroup::served
