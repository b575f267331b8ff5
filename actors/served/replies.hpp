#pragma once

// From a world's reply to a frame, and from that to the reply at the client.

#include "actors/served/allowance.hpp"

#include <regroup/protocol.hpp>

namespace regroup::served {

class grants;
class held_handles;

/// Where a client on the same machine finds memory.
struct memory_place {
  /// The arena's number on this connection, or 0 if there are no bytes.
  std::uint64_t arena = 0;
  /// Whether the arena's descriptor has been sent for this reply, as it is the first time.
  bool is_new = false;
  std::uint64_t arena_bytes = 0;
  std::uint64_t offset = 0;
  /// The GPU's UUID, or empty for host memory.
  std::string gpu{};
};

// These three stand for the replies that a client must make for itself.

struct granted_lease {
  std::uint64_t number = 0;
  memory_place place{};
};

struct granted_host_buffer {
  any_buffer handle;
  memory_place place{};
};

struct granted_device {
  rank_id rank = no_rank;
};

using any_reply =
    std::variant<done, task_done, any_buffer, host_data, buffer_listing, cancel_result,
                 device_status, event, flight_record, gpu_module, task_library, world_capabilities,
                 world_health, world_metrics, world_status, failure, granted_lease,
                 granted_host_buffer, granted_device, world_terms>;

/// Returns nothing for a message that none of the alternatives holds as it is.
std::optional<any_reply> plain_reply(const caf::message& message);

/// The id is that of the request, or 0 for what answers none. Each handle in the reply is granted.
frame write_reply(std::uint64_t id, const any_reply& reply, grants& handles);

struct read_reply {
  std::uint64_t id = 0;
  /// When the server has written the reply, by its own clock.
  time_point written{};
  any_reply reply{};
};

/// The server's clock is ahead by `clock_offset`. Throws `bad_frame`.
read_reply take_reply(const frame& from, held_handles& handles, duration clock_offset);

} // namespace regroup::served
