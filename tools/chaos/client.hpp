#pragma once

#include "tools/chaos/tally.hpp"
#include "tools/code/own_code.hpp"

#include <regroup/client.hpp>

#include <caf/actor.hpp>

#include <atomic>
#include <memory>

namespace regroup::chaos {

struct team {
  /// The team of all ranks has an empty name.
  std::string name;
  std::vector<rank_id> ranks;
};

/// What the clients of one run share.
struct stage {
  world_actor world;
  int ranks = 0;
  std::vector<team> teams{};
  bool on_nodes = false;
  duration timeout{};
  code::own_code code{};
  chaos::tally tally{};
  std::atomic<std::uint64_t> graph_steps{0};
  /// The faults are over. Each client ends after one more round, in which nothing may fail.
  std::atomic<bool> calm{false};
};

enum class client_state : std::uint8_t { running, finished, killed };

struct client_handle {
  caf::actor actor;
  std::shared_ptr<const std::atomic<client_state>> state;
};

/// An actor with buffers of `size` words. Round after round it sends dependent requests without
/// waiting, reads all its buffers, and has a model check the replies.
client_handle spawn_client(caf::actor_system& system, std::shared_ptr<stage> shared,
                           std::uint64_t seed, std::size_t size);

} // namespace regroup::chaos
