#pragma once

// From a client's message to a frame, and from that to a message for the server's world.

#include "actors/served/allowance.hpp"

#include <regroup/protocol.hpp>

namespace regroup::served {

class grants;
class held_handles;

/// What a request's frame has before the request itself.
struct envelope {
  /// Counts a connection's requests.
  std::uint64_t id = 0;
  /// The rank of the device that is asked, or `no_rank` for the world.
  rank_id device = no_rank;
  /// The id of the client's chain, or 0, and what has broken that.
  std::uint64_t chain = 0;
  std::optional<failure> broken_by{};
};

/// What a client knows when it sends a request.
struct sending {
  envelope about;
  const world_terms& world;
  held_handles& handles;
  bool on_same_machine = false;
  /// The server's clock is ahead by this.
  duration clock_offset{};
  time_point now{};
};

struct written_request {
  frame made{};
  served::cost cost{};
  regroup::chain chain{};
  time_point deadline{};
  /// The frame holds this sequence's steps, which later ones can name.
  sequence defines{};
  /// The request is not to be sent, and fails with this.
  std::optional<failure> refusal{};
};

/// The message may be changed.
written_request write_request(caf::message& request, sending how);

struct read_request {
  envelope about{};
  caf::message request{};
  served::cost cost{};
  /// The rank that a `get_device` asks for.
  rank_id wanted_device = no_rank;
};

/// What a server gives to the requests of one client.
struct receiving {
  grants& handles;
  /// The listener of a `subscribe` and the like.
  caf::actor_addr listener;
  std::function<chain(const envelope&)> chain_for;
  bool on_same_machine = false;
};

/// Makes only what a client could have made by the public headers and its own handles. Throws
/// `bad_frame`.
read_request take_request(const frame& from, const receiving& how);

} // namespace regroup::served
