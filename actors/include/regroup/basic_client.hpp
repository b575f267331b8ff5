#pragma once

#include <regroup/pending.hpp>
#include <regroup/request_list.hpp>

#include <optional>

#pragma GCC visibility push(default)
namespace regroup {

/// The part of a `client` that needs no header of CAF's, for code that only sends requests. Copy
/// one from a `client`, or refer to that. A copy shares the client's callbacks, keeps the world
/// alive, and must be destroyed before the actor system.
class basic_client {
public:
  /// Sends any request of `world_actor`, and returns at once.
  template <world_request Request>
  pending<typename Request::reply> submit(Request request) const {
    std::optional<pending<typename Request::reply>> reply;
    send(request_number<Request>, &request, &reply);
    return std::move(reply).value();
  }

  /// Submits, waits and returns the reply. Throws `request_failed` if that is an error.
  template <world_request Request>
  Request::reply call(Request request) const {
    return submit(std::move(request)).get().value();
  }

private:
  friend class client;
  class [[gnu::visibility("hidden")]] state;

  basic_client() = default;

  /// Moves from `request`, and sets the optional at `reply`. Their types follow from `number`, so
  /// that a new request needs no new symbol, and callers compile nothing of CAF's.
  void send(std::size_t number, void* request, void* reply) const;

  std::shared_ptr<const state> state_;
};

} // namespace regroup
#pragma GCC visibility pop
