#pragma once

#include "runtime/link/protocol.hpp"

#include <regroup/failure.hpp>

#include <string>
#include <vector>

namespace regroup::runtime {

/// A worker asks for a new buffer of an actor's.
struct buffer_wish {
  rank_id rank = no_rank;
  actor_buffer what{};
  std::string name{};
};

/// Is responsible for the part of a pool that Python actors need. An actor is a module, which the
/// pool warms and drops like any other.
class actor_pool {
public:
  virtual ~actor_pool() = default;

  /// With `together`, workers of these ranks form process groups. All of a group end when one does,
  /// and the ranks' current workers are always of one group. Throws `std::system_error`.
  virtual void add_actor(module_id actor, std::span<const rank_id> ranks, bool together,
                         bool restored, std::string_view image) = 0;

  /// Returns the latest time at which a worker expects its call to end.
  virtual time_point call_due() const = 0;

  virtual std::vector<buffer_wish> take_wishes() = 0;
  /// Gives the buffer, which has this arena to itself, to all of its rank's workers from now on.
  virtual void offer_buffer(const buffer_wish& wish, arena_id arena) = 0;
  virtual void refuse_buffer(const buffer_wish& wish, const failure& why) = 0;
};

} // namespace regroup::runtime
