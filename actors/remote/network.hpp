#pragma once

// CAF's network layer, with mutual TLS. A world and a node exchange these messages over it:
//
//   open_atom, version    to the actor that the node publishes, which answers with one of:
//   ok_atom, session
//   close_atom, cause
//   put_atom, batch       to and from the session. An empty one is a heartbeat.
//   close_atom            to the session, which ends once its workers have been reaped

#include "actors/remote/caf_io_compat.hpp"
#include "actors/remote/certificates.hpp"
#include "runtime/base/network.hpp"
#include "runtime/pool/log_writer.hpp"

#include <caf/actor_system.hpp>

#include <functional>

namespace regroup::remote {

struct tls_problem {
  runtime::host_port peer;
  std::string cause;
  /// One side has turned down the other's certificate.
  bool rejected = false;
};

/// Returns a handler that logs each problem.
std::function<void(const tls_problem&)> refusals_to(runtime::log_writer& log);

/// An actor system of its own, since peers can reach into it, and since the service's own need have
/// neither module. All its actors must have been made to end before its destruction.
/// CAF ends the process if it gets no descriptor or thread for it, so call `require_headroom`
/// first.
class network {
public:
  /// Clients take turns, with one read each.
  enum class traffic : std::uint8_t { nodes, clients };

  /// `on_problem` runs on the network's thread, for a connection that it then closes.
  /// Without credentials, it has only connections within the machine.
  network(const std::optional<credentials>& own, std::function<void(const tls_problem&)> on_problem,
          traffic kind = traffic::nodes);

  /// A broker runs on the thread that reads the sockets, so a message need wake no other.
  template <class Broker, class... Arguments>
  static caf::actor spawn(caf::actor_system& system, Arguments&&... arguments) {
    caf::actor_config cfg{&system.middleman().backend()};
    return system.spawn_class<Broker, caf::no_spawn_options>(cfg,
                                                             std::forward<Arguments>(arguments)...);
  }

  caf::actor_system& system() { return system_; }

  /// Returns the port. Throws `std::runtime_error`.
  std::uint16_t publish(const caf::actor& whom, const runtime::host_port& at);

  /// `self` is then sent an error, or the peer's id, published actor and signatures. Returns what
  /// closes the connection, for the network's thread.
  std::function<void()> connect(caf::io::broker* self, runtime::unique_fd socket, std::string host);

  // These two give `self` connections whose bytes it reads and writes itself. TLS is for all but
  // those within the machine.

  void accept_for(caf::io::broker* self, runtime::unique_fd listening);
  caf::io::connection_handle adopt(caf::io::broker* self, runtime::unique_fd socket,
                                   std::string host);

  /// Has the network's thread, which calls this, poll its sockets for a moment before it sleeps, if
  /// the machine has cores to spare. Being woken takes longer than a small request.
  void stay_awake();

private:
  void poll_again();

  struct settings : caf::actor_system_config {
    settings(const std::optional<credentials>& own, traffic kind);
  };

  std::function<void(const tls_problem&)> on_problem_;
  std::optional<time_point> awake_until_;
  settings settings_;
  caf::actor_system system_{settings_};
};

} // namespace regroup::remote
