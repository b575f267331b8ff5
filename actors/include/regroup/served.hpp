#pragma once

// A world in a process of its own, which outlives its clients. Whoever connects can run code there.

#include <regroup/protocol.hpp>
#include <regroup/server_config.hpp>

#include <memory>
#include <string>

#pragma GCC visibility push(default)
namespace regroup {

/// Owns a world, and serves it on a thread of its own. Its destruction shuts the world down, and
/// must come before that of the actor system.
class world_server {
public:
  /// Throws `request_failed`: with `invalid_argument` for settings that are wrong, and with
  /// `start_failed` if it cannot listen. `settings.log` hears of clients too.
  world_server(caf::actor_system& system, config settings, const server_config& access);
  world_server(const world_server&) = delete;
  world_server& operator=(const world_server&) = delete;
  ~world_server();

  /// For use within this process. When the world ends, the server lets go of its clients.
  const world_actor& world() const;

  /// What `connect` takes: the socket's path and then `HOST:PORT`, as far as they are served.
  std::vector<std::string> addresses() const;

private:
  struct state;

  std::unique_ptr<state> state_;
};

struct connect_options {
  /// The folder that holds `ca.pem`, `world.pem` and `world.key`, for a `HOST:PORT`.
  std::string certs{};
  /// How long the server may take to answer.
  duration timeout = std::chrono::seconds{10};
};

/// Gives a handle to the world that is served at `HOST:PORT`, or else at the socket with this path.
/// Blocks until the server has answered. Throws `request_failed`, as `world_server` does.
///
/// The connection lasts while the handle does or a request is open, and the world goes on after it.
/// If the server is lost, the handle's actor ends.
world_actor connect(caf::actor_system& system, const std::string& address,
                    const connect_options& how = {});

} // namespace regroup
#pragma GCC visibility pop
