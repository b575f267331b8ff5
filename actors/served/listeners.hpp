#pragma once

#include "actors/supervision.hpp"

#include <map>

namespace regroup::served {

/// Owns the lists of a client's actors that listen to the world, or watch a device. The server
/// knows them as one.
class listeners {
public:
  /// Heeds a request that is about a listener, and says why it must fail if it must. One that
  /// leaves others listening becomes its opposite, which changes nothing at the server.
  std::optional<failure> note(caf::message& request, rank_id device) {
    return device == no_rank ? note<subscribe, unsubscribe>(request, device)
                             : note<watch, unwatch>(request, device);
  }

  /// `device` is `no_rank` for the world's.
  std::vector<caf::actor_addr> of(rank_id device) { return lists_[device]; }

private:
  template <class Add, class Remove>
  std::optional<failure> note(caf::message& request, rank_id device) {
    if (request.match_elements<Add>())
      return actors::add_listener(lists_[device], request.get_as<Add>(0).listener, device);
    if (request.match_elements<Remove>()) {
      std::erase(lists_[device], request.get_as<Remove>(0).listener);
      if (!lists_[device].empty())
        request = caf::make_message(Add{});
    }
    return std::nullopt;
  }

  std::map<rank_id, std::vector<caf::actor_addr>> lists_;
};

} // namespace regroup::served
