#include "actors/remote/network.hpp"
#include "actors/served/local_socket.hpp"
#include "actors/served/reception.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"

#include <regroup/client.hpp>
#include <regroup/served.hpp>
#include <regroup/world.hpp>

namespace regroup {
namespace served {
namespace {

/// Returns the server's credentials, if it needs any.
std::optional<remote::credentials> check_access(const server_config& access) {
  const auto reject = [](std::string cause) {
    throw request_failed{{errc::invalid_argument, no_rank, std::move(cause)}};
  };
  if (access.socket.empty() && access.listen.empty())
    reject("neither socket nor listen is set, so no client could connect");
  if (access.socket.empty() && !access.group.empty())
    reject("group is set, but there is no socket for it");
  if (access.listen.empty())
    return std::nullopt;
  if (!runtime::parse_address(access.listen))
    reject(fmt::format("listen is {}, which is not HOST:PORT", runtime::quote(access.listen)));
  if (access.certs.empty())
    reject("certs is not set, and listen needs mutual TLS: regroup certs DIR makes a set");
  remote::credentials own{access.certs, "node"};
  if (auto problem = own.check())
    reject(std::move(*problem));
  return own;
}

/// The world and its server each have a thread for the log, and a sink gets one record at a time.
log_sink one_at_a_time(log_sink sink) {
  if (!sink)
    return {};
  return [turn = std::make_shared<std::mutex>(),
          shared = std::make_shared<log_sink>(std::move(sink))](const log_record& record) {
    const std::scoped_lock lock{*turn};
    (*shared)(record);
  };
}

template <class Action>
void or_fail_to_start(std::string_view what, Action action) try {
  action();
} catch (const request_failed&) {
  throw;
} catch (const std::runtime_error& error) {
  throw request_failed{
      {errc::start_failed, no_rank, fmt::format("cannot {}: {}", what, runtime::explain(error))}};
}

} // namespace
} // namespace served

struct world_server::state {
  /// Returns the listening sockets.
  std::vector<runtime::unique_fd> listen(const server_config& access) {
    std::vector<runtime::unique_fd> sockets;
    if (!access.socket.empty())
      served::or_fail_to_start("listen at " + runtime::quote(access.socket), [&] {
        sockets.push_back(file.emplace(access.socket, access.group).take_socket());
        addresses.push_back(file->path());
      });
    if (auto at = runtime::parse_address(access.listen))
      served::or_fail_to_start("listen at " + access.listen, [&] {
        at->port = runtime::port_of(sockets.emplace_back(runtime::listen_at(*at)));
        addresses.push_back(to_string(*at));
      });
    return sockets;
  }

  std::optional<served::socket_file> file;
  std::vector<std::string> addresses;
  std::optional<runtime::log_writer> log;
  world_actor world;
  std::optional<remote::network> net;
  caf::actor reception;
};

world_server::world_server(caf::actor_system& system, config settings, const server_config& access)
    : state_{std::make_unique<state>()} {
  const auto own = served::check_access(access);
  settings.log = served::one_at_a_time(std::move(settings.log));
  auto sockets = state_->listen(access);
  served::or_fail_to_start("serve", [&] {
    auto& log = state_->log.emplace(settings);
    runtime::require_headroom(); // CAF ends the process if its network lacks it
    state_->net.emplace(own, remote::refusals_to(log), remote::network::traffic::clients);
  });
  const served::world_terms terms{settings.timeout, settings.fence_grace,
                                  settings.max_open_requests, settings.max_staged_bytes,
                                  !settings.nodes.empty()};
  state_->world = spawn_world(system, std::move(settings));
  state_->reception = served::spawn_reception(state_->net.value(), std::move(sockets),
                                              caf::actor_cast<caf::actor>(state_->world), terms,
                                              state_->log.value());
}

/// The network's destructor waits for the reception, which ends after the world.
// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can throw here
world_server::~world_server() {
  client{state_->world}.submit(shutdown{duration::zero()}).get();
  state_->reception = nullptr;
}

const world_actor& world_server::world() const {
  return state_->world;
}

std::vector<std::string> world_server::addresses() const {
  return state_->addresses;
}

} // namespace regroup
