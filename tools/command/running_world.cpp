#include "tools/command/running_world.hpp"

#include <regroup/client.hpp>
#include <regroup/served.hpp>
#include <regroup/world.hpp>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <sys/wait.h>

#include <csignal>
#include <thread>

namespace regroup::cli {

namespace {

struct tuned_system {
  struct tuned_config : caf::actor_system_config {
    tuned_config() {
      try {
        std::thread{[] {}}.join(); // CAF crashes if it cannot start its first thread
      } catch (const std::system_error&) {
        throw std::runtime_error{"no thread can be started: raise ulimit -u or -v"};
      }
      tune_scheduler(*this);
    }
  };

  tuned_config system_config;
  caf::actor_system system{system_config};
};

} // namespace

std::shared_ptr<const void> make_empty_system() {
  return std::make_shared<const tuned_system>();
}

struct running_world::state : tuned_system {
  explicit state(config given, const server_config* access = nullptr)
      : settings{std::move(given)},
        serving{access != nullptr ? std::make_unique<world_server>(system, settings, *access)
                                  : nullptr},
        client{serving ? serving->world() : spawn_world(system, settings)} {}
  state(const state&) = delete;
  state& operator=(const state&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can throw here
  ~state() { client.submit(shutdown{duration::zero()}).get(); }

  /// It waits longer than the world does for its nodes, so as to hear which has not come.
  const world_status& await_start() {
    client.call(await_ready{{.timeout = std::max(settings.timeout, 2 * settings.start_limit)}});
    return at_start = client.call(status{});
  }

  config settings;
  std::unique_ptr<world_server> serving;
  regroup::client client;
  world_status at_start;
};

running_world::running_world(const config& settings, std::string_view reason) {
  require_valid(settings);
  state_ = std::make_unique<state>(settings);
  await_start(reason);
}

running_world::running_world(const config& settings, const server_config& access) try {
  require_valid(settings);
  state_ = std::make_unique<state>(settings, &access);
} catch (const request_failed& problem) {
  throw_for_command(problem.error());
}

void running_world::await_start(std::string_view reason) {
  const auto& settings = state_->settings;
  const auto& where = state_->await_start().placement;
  print_line(stderr, fmt::format("regroup: {} rank{}{} on the {} backend with {} ({})",
                                 settings.ranks, settings.ranks == 1 ? "" : "s",
                                 settings.nodes.empty() ? "" : " on nodes,", name_of(where.backend),
                                 name_of(where.engine), reason.empty() ? where.reason : reason));
}

running_world::~running_world() = default;

caf::actor_system& running_world::system() {
  return state_->system;
}

const basic_client& running_world::client() const {
  return state_->client;
}

const regroup::client& running_world::actor_client() const {
  return state_->client;
}

std::vector<std::string> running_world::addresses() const {
  return state_->serving->addresses();
}

void running_world::on_end(std::function<void()> tell) const {
  state_->client.world()->attach_functor([run = std::move(tell)](const caf::error&) { run(); });
}

void running_world::await_spares() const {
  if (const auto reply =
          client().submit(await_ready{{.timeout = state_->settings.start_limit}, true}).get();
      !reply)
    throw std::runtime_error{"the spares did not start, so run with --spares 0: " +
                             to_string(reply.error())};
}

void running_world::describe(json& report) const {
  report["backend"] = name_of(state_->at_start.placement.backend);
  report["engine"] = name_of(state_->at_start.placement.engine);
  report["isolation"] = name_of(state_->settings.isolation);
  if (state_->at_start.placement.standby)
    report["standby"] = true;
  report["ranks"] = state_->at_start.devices.size();
  for (const auto& node : state_->at_start.nodes)
    report["nodes"].push_back(node.address);
}

struct connected_world::state : tuned_system {
  state(const std::string& address, const std::string& certs)
      : client{connect(system, address, {certs})} {}

  regroup::client client;
};

connected_world::connected_world(const std::string& address, const std::string& certs) try
    : state_{std::make_unique<state>(address, certs)} {
} catch (const request_failed& problem) {
  throw_for_command(problem.error());
}

connected_world::~connected_world() = default;

const basic_client& connected_world::client() const {
  return state_->client;
}

const regroup::client& connected_world::actor_client() const {
  return state_->client;
}

placement planned_placement(const config& settings) {
  require_valid(settings);
  if (!settings.nodes.empty()) {
    auto brief = settings;
    brief.spares = 0;
    brief.recovery = recovery_policy::rebuild;
    brief.trace_file.clear();
    return running_world::state{brief}.await_start().placement;
  }
  const bool on_host =
      settings.backend == backend_kind::host || settings.engine == engine_kind::gloo;
  return plan_placement(settings, on_host ? machine_info{} : inspect_machine(settings).value())
      .value();
}

engine_kind running_world::engine() const {
  return state_->at_start.placement.engine;
}

void stop_worker(int pid) {
  siginfo_t stopped{};
  if (pid > 0 && ::kill(pid, SIGSTOP) == 0)
    ::waitid(P_PID, static_cast<id_t>(pid), &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

void choose_default_ranks(shared_flags& shared, int fewest) {
  const auto count = [](const auto& list) { return std::max(1, static_cast<int>(list.size())); };
  if (!shared.ranks_given)
    shared.world.ranks = std::max({fewest, count(shared.world.devices) * count(shared.world.nodes),
                                   count(shared.world.device_uuids)});
}

sigset_t block_ending_signals() {
  sigset_t ending;
  ::sigemptyset(&ending);
  ::sigaddset(&ending, SIGINT);
  ::sigaddset(&ending, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &ending, nullptr);
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN)); // whoever reads the log may go away
  return ending;
}

void throw_for_command(const failure& problem) {
  if (problem.code == errc::invalid_argument)
    throw bad_input{problem.cause};
  throw std::runtime_error{problem.cause};
}

void require_valid(const config& settings) {
  if (const auto problem = validate(settings))
    throw bad_input{problem->cause};
}

} // namespace regroup::cli
