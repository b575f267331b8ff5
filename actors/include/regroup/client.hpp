#pragma once

#include <regroup/protocol.hpp>
#include <regroup/result.hpp>

#include <caf/actor.hpp>

#include <future>

#pragma GCC visibility push(default)
namespace regroup {

/// A reply that is on its way. It always comes, by the request's deadline. Dropping the handle
/// leaves the request running.
template <class T>
class pending {
public:
  explicit pending(std::shared_future<result<T>> reply) : reply_{std::move(reply)} {}

  bool ready() const { return wait_for(duration::zero()); }

  /// Returns whether the reply has come.
  bool wait_for(duration limit) const {
    return reply_.wait_for(limit) == std::future_status::ready;
  }

  /// Blocks until the reply has come, so it is not for use inside an actor.
  result<T> get() const { return reply_.get(); }

private:
  std::shared_future<result<T>> reply_;
};

/// Talks to a world from threads that are not actors. Any number of threads may share one, and each
/// thread's requests arrive in the order submitted. Like any handle, it keeps the world alive and
/// must be destroyed before the actor system.
class client {
public:
  explicit client(world_actor world);

  const world_actor& world() const { return world_; }

  /// Sends any request of `world_actor`, and returns at once.
  template <class Request>
  pending<typename Request::reply> submit(Request request) const;

  /// Sends any request of `device_actor`, and returns at once.
  template <class Request>
  pending<device_status> submit(const device_actor& device, Request request) const;

  /// Submits, waits and returns the reply. Throws `request_failed` if that is an error.
  template <class Request>
  Request::reply call(Request request) const {
    return submit(std::move(request)).get().value();
  }

private:
  class open_requests;

  template <class Reply>
  pending<Reply> send(caf::abstract_actor* receiver, caf::message request) const;

  world_actor world_;
  std::shared_ptr<open_requests> open_;
  /// The return address of requests, each of which keeps it alive.
  caf::actor sender_;
};

} // namespace regroup
#pragma GCC visibility pop
