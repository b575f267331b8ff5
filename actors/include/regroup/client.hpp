#pragma once

#include <regroup/basic_client.hpp>
#include <regroup/protocol.hpp>

#include <caf/actor.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// Talks to a world from threads that are not actors. Any number of threads may share one, and each
/// thread's requests arrive in the order submitted. Like any handle, it keeps the world alive and
/// must be destroyed before the actor system.
class client : public basic_client {
public:
  explicit client(world_actor world) : world_{std::move(world)} {
    connect(caf::actor_cast<caf::actor>(world_));
  }

  const world_actor& world() const { return world_; }

  using basic_client::submit;

  /// Sends any request of `device_actor`, and returns at once.
  template <device_request Request>
  pending<device_status> submit(const device_actor& device, Request request) const {
    return ask_device(caf::actor_cast<caf::actor>(device), caf::make_message(std::move(request)));
  }

private:
  // These take untyped handles, since the name of a typed one lists its requests.
  void connect(const caf::actor& world);
  pending<device_status> ask_device(const caf::actor& device, caf::message request) const;

  world_actor world_;
};

} // namespace regroup
#pragma GCC visibility pop
