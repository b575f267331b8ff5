#pragma once

#include "tools/command/command.hpp"

#include <regroup/basic_client.hpp>
#include <regroup/config.hpp>

#include <csignal>
#include <memory>

namespace caf {
class actor_system;
} // namespace caf

namespace regroup {
class client;
} // namespace regroup

namespace regroup::cli {

/// Owns an actor system with one world in it, ready for requests.
class running_world {
public:
  /// Says on stderr which backend it runs on and why, with `reason` if the caller has chosen for
  /// the user. Throws if the world cannot start.
  explicit running_world(const config& settings, std::string_view reason = {});
  /// Serves the world too, and does not wait for its start. Throws if it cannot listen.
  running_world(const config& settings, const server_config& access);
  running_world(const running_world&) = delete;
  running_world& operator=(const running_world&) = delete;
  ~running_world();

  const basic_client& client() const;
  engine_kind engine() const;

  // These two are for code that has actors of its own, and so includes CAF.
  caf::actor_system& system();
  const regroup::client& actor_client() const;

  /// Blocks until the world has started, and says where. The first constructor does this.
  void await_start(std::string_view reason = {});
  /// Where a served world's clients connect.
  std::vector<std::string> addresses() const;
  /// `tell` runs on any thread.
  void on_end(std::function<void()> tell) const;

  /// Blocks until every rank has its spares, whose start would disturb a measurement.
  void await_spares() const;

  /// Adds `backend`, `engine`, `isolation` and `ranks`, and any `nodes`.
  void describe(json& report) const;

private:
  struct state;
  friend placement planned_placement(const config& settings);

  std::unique_ptr<state> state_;
};

/// Owns an actor system with a connection to a served world.
class connected_world {
public:
  /// Throws if it cannot connect.
  explicit connected_world(const std::string& address, const std::string& certs = {});
  connected_world(const connected_world&) = delete;
  connected_world& operator=(const connected_world&) = delete;
  ~connected_world();

  const basic_client& client() const;
  const regroup::client& actor_client() const;

private:
  struct state;

  std::unique_ptr<state> state_;
};

/// Owns an actor system like a `running_world`'s, with nothing in it.
std::shared_ptr<const void> make_empty_system();

/// Where a world would run. Throws if it could not start.
placement planned_placement(const config& settings);

/// Returns whether the world's workers are children of this process, which may signal them.
inline bool has_own_workers(const config& settings) {
  return settings.isolation == isolation_kind::process && settings.nodes.empty();
}

/// Stops a worker, so that a kill which follows is sure to find its work unfinished. Returns once
/// all its threads stand still, which the signal alone does not promise.
void stop_worker(int pid);

/// Without --ranks, there is one for each of --devices on each of --nodes, and at least `fewest`.
void choose_default_ranks(shared_flags& shared, int fewest = 2);

/// Returns SIGINT and SIGTERM, for `sigwait`. Call it before there are other threads, which inherit
/// this.
sigset_t block_ending_signals();

/// Throws `bad_input` for a setting that is wrong, and else `std::runtime_error`.
[[noreturn]] void throw_for_command(const failure& problem);

/// Throws `bad_input` for settings that no machine could satisfy.
void require_valid(const config& settings);

} // namespace regroup::cli
