#include "actors/remote/network.hpp"
#include "actors/remote/session.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"
#include "runtime/pool/placement.hpp"

#include <fmt/core.h>

namespace regroup {
namespace remote {
namespace {

constexpr std::size_t most_worlds = 16;

/// The actor that a node publishes. It gives each world a session.
class node_listener final : public caf::io::broker {
public:
  node_listener(caf::actor_config& cfg, std::shared_ptr<node_context> node)
      : broker{cfg}, node_{std::move(node)} {}

  const char* name() const override { return "regroup.node"; }

  caf::behavior make_behavior() override {
    return compat::tolerant(
        this, [](const caf::error&) {},
        [this](caf::open_atom, const std::string& version) {
          if (const auto world = caf::actor_cast<caf::actor>(current_sender()))
            admit(world, version);
        });
  }

  void on_exit() override {
    for (const auto& each : std::exchange(sessions_, {}))
      caf::anon_send_exit(each, caf::exit_reason::user_shutdown);
  }

private:
  void admit(const caf::actor& world, const std::string& version) {
    if (version != protocol_version()) {
      turn_away(world, fmt::format("the node is {}, and the world {}: install one release on both",
                                   protocol_version(), runtime::one_line(version.substr(0, 64))));
    } else if (sessions_.size() == most_worlds) {
      turn_away(world, fmt::format("the node serves {} worlds, which is the limit", most_worlds));
    } else {
      sessions_.push_back(spawn_session(system(), node_, world));
      compat::monitor(this, sessions_.back(), &node_listener::on_down);
    }
  }

  void turn_away(const caf::actor& world, const std::string& cause) const {
    node_->log.write(log_level::warning, no_rank, "a world is refused: " + cause);
    compat::post_parts(world, caf::close_atom{}, cause);
  }

  void on_down(const caf::actor_addr& ended, const caf::error& /*reason*/) {
    std::erase_if(sessions_, [&](const caf::actor& each) { return each.address() == ended; });
  }

  std::shared_ptr<node_context> node_;
  std::vector<caf::actor> sessions_;
};

[[noreturn]] void reject_setting(std::string cause) {
  throw request_failed{{errc::invalid_argument, no_rank, std::move(cause)}};
}

std::shared_ptr<node_context> checked(node_config settings) {
  using runtime::quote;
  if (!runtime::parse_address(settings.listen))
    reject_setting(fmt::format("listen is {}, which is not HOST:PORT", quote(settings.listen)));
  if (settings.certs.empty())
    reject_setting("certs is not set, and a node serves only with mutual TLS: regroup certs DIR "
                   "makes a set");
  if (auto problem = credentials{settings.certs, "node"}.check())
    reject_setting(std::move(*problem));
  if (!settings.interface.empty() && !runtime::find_interface(settings.interface))
    reject_setting(fmt::format("interface is {}, and this machine has none such with an address",
                               quote(settings.interface)));
  if (auto problem = runtime::check_startable(
          {.worker_path = settings.worker_path, .worker_environment = settings.worker_environment}))
    reject_setting(std::move(problem->cause));
  library_folders folders;
  for (std::error_code ignored; const auto& folder : settings.libraries) {
    if (!is_directory(folders.emplace_back(std::filesystem::canonical(folder, ignored)), ignored))
      reject_setting(fmt::format("libraries holds {}, which is no folder", quote(folder)));
  }
  try {
    auto made = std::make_shared<node_context>(std::move(settings), std::move(folders));
    runtime::require_headroom(); // CAF ends the process if its network lacks it
    return made;
  } catch (const std::system_error& error) {
    throw request_failed{{errc::start_failed, no_rank, runtime::explain(error)}};
  }
}

} // namespace
} // namespace remote

struct node::state {
  explicit state(node_config settings) : shared{remote::checked(std::move(settings))} {}
  state(const state&) = delete;
  state& operator=(const state&) = delete;
  ~state() { caf::anon_send_exit(listener, caf::exit_reason::user_shutdown); }

  std::shared_ptr<remote::node_context> shared;
  runtime::host_port address = runtime::parse_address(shared->settings.listen).value();
  remote::network net{remote::credentials{shared->settings.certs, "node"},
                      remote::refusals_to(shared->log)};
  caf::actor listener = remote::network::spawn<remote::node_listener>(net.system(), shared);
};

node::node(node_config settings) : state_{std::make_unique<state>(std::move(settings))} {
  try {
    state_->address.port = state_->net.publish(state_->listener, state_->address);
  } catch (const std::runtime_error& error) {
    throw request_failed{{errc::start_failed, no_rank,
                          fmt::format("cannot listen at {}: {}", address(), error.what())}};
  }
}

node::~node() = default;

std::string node::address() const {
  return to_string(state_->address);
}

} // namespace regroup
