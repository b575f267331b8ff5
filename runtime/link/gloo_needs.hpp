#pragma once

// What one member of a communicator takes on the Gloo engine, at most. The engine connects the
// members itself, so these hold for every version of Gloo. This header needs no Gloo.

#include <cstddef>

namespace regroup::runtime {

/// Gloo's event loop holds a pipe, an epoll instance and a listening socket, and opens two more
/// while it starts. A worker has one loop, however many communicators it has.
inline constexpr std::size_t gloo_device_descriptors = 6;

/// A member takes a socket for each peer, one at which they call, a doorbell for the abort, and the
/// event loop.
constexpr std::size_t gloo_descriptors(std::size_t members) {
  return (members - 1) + 2 + gloo_device_descriptors;
}

/// The ports that a member takes from `net.ipv4.ip_local_port_range`. The member listens at one,
/// and Gloo at another. Calls to different peers can come from the same port, so a machine needs
/// only one more for each of its members. But they scatter over the half of the range that Linux
/// gives to calls, so the two that listen must fit into the other half. After a rebuild, the
/// member's old port stays taken for up to a minute, which this does not count.
constexpr std::size_t gloo_ports(std::size_t /*members*/) {
  return 4;
}

} // namespace regroup::runtime
