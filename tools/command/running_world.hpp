#pragma once

#include "tools/command/command.hpp"

#include <regroup/client.hpp>

#include <memory>

namespace regroup::cli {

/// An actor system with one world in it, ready for requests.
class running_world {
public:
  /// Says on stderr which backend it runs on and why, with `reason` if the caller has chosen for
  /// the user. Throws if the world cannot start.
  explicit running_world(const config& settings, std::string_view reason = {});
  running_world(const running_world&) = delete;
  running_world& operator=(const running_world&) = delete;
  ~running_world();

  caf::actor_system& system();
  const regroup::client& client() const;
  engine_kind engine() const;

  /// Blocks until every rank has its spares, whose start would disturb a measurement.
  void await_spares() const;

  /// Adds `backend`, `engine`, `isolation` and `ranks`, and any `nodes`.
  void describe(json& report) const;

private:
  struct state;
  friend placement planned_placement(const config& settings);

  std::unique_ptr<state> state_;
};

/// Where a world would run. Throws if it could not start.
placement planned_placement(const config& settings);

/// Whether its workers are processes of this one, which it may signal.
inline bool has_own_workers(const config& settings) {
  return settings.isolation == isolation_kind::process && settings.nodes.empty();
}

/// Stops a worker, so that a kill which follows is sure to find its work unfinished. Returns once
/// all its threads stand still, which the signal alone does not promise.
void stop_worker(int pid);

/// Without --ranks: one for each of --devices on each of --nodes, and at least two.
void choose_default_ranks(shared_flags& shared);

/// Throws `bad_input` for settings that no machine could satisfy.
void require_valid(const config& settings);

} // namespace regroup::cli
