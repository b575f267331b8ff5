#include "runtime/base/names.hpp"
#include "runtime/base/text.hpp"

#include <regroup/config.hpp>
#include <regroup/events.hpp>
#include <regroup/failure.hpp>

#include <fmt/core.h>

namespace regroup {

std::string_view name_of(errc code) {
  switch (code) {
  case errc::invalid_argument: return "invalid_argument";
  case errc::stale_buffer: return "stale_buffer";
  case errc::unsupported: return "unsupported";
  case errc::overloaded: return "overloaded";
  case errc::out_of_memory: return "out_of_memory";
  case errc::deadline_exceeded: return "deadline_exceeded";
  case errc::dependency_failed: return "dependency_failed";
  case errc::data_lost: return "data_lost";
  case errc::interrupted: return "interrupted";
  case errc::communicator_failed: return "communicator_failed";
  case errc::rank_down: return "rank_down";
  case errc::start_failed: return "start_failed";
  case errc::world_stopped: return "world_stopped";
  case errc::cancelled: return "cancelled";
  case errc::not_found: return "not_found";
  case errc::already_exists: return "already_exists";
  case errc::mismatch: return "mismatch";
  case errc::would_deadlock: return "would_deadlock";
  case errc::already_arrived: return "already_arrived";
  case errc::destroyed: return "destroyed";
  case errc::poisoned: return "poisoned";
  case errc::faulted: return "faulted";
  case errc::task_failed: return "task_failed";
  case errc::load_failed: return "load_failed";
  case errc::context_lost: return "context_lost";
  case errc::file_failed: return "file_failed";
  }
  return "unknown";
}

std::string_view name_of(effect outcome) {
  switch (outcome) {
  case effect::not_started: return "not_started";
  case effect::rolled_back: return "rolled_back";
  case effect::committed: return "committed";
  case effect::outputs_lost: return "outputs_lost";
  case effect::unknown: break;
  }
  return "unknown";
}

std::string_view name_of(backend_kind backend) {
  switch (backend) {
  case backend_kind::automatic: return "auto";
  case backend_kind::cuda: return "cuda";
  case backend_kind::host: return "host";
  }
  return "unknown";
}

std::string_view name_of(engine_kind engine) {
  switch (engine) {
  case engine_kind::automatic: return "auto";
  case engine_kind::nccl: return "nccl";
  case engine_kind::gloo: return "gloo";
  case engine_kind::direct: return "direct";
  }
  return "unknown";
}

std::string_view name_of(isolation_kind isolation) {
  switch (isolation) {
  case isolation_kind::process: return "process";
  case isolation_kind::thread: return "thread";
  }
  return "unknown";
}

std::string_view name_of(recovery_policy policy) {
  switch (policy) {
  case recovery_policy::rebuild: return "rebuild";
  case recovery_policy::standby: return "standby";
  }
  return "unknown";
}

std::string_view name_of(loss_policy policy) {
  switch (policy) {
  case loss_policy::fail: return "fail";
  case loss_policy::shrink: return "shrink";
  }
  return "unknown";
}

std::string_view name_of(log_level level) {
  switch (level) {
  case log_level::info: return "info";
  case log_level::warning: return "warning";
  case log_level::error: return "error";
  }
  return "unknown";
}

std::string_view name_of(event_kind kind) {
  switch (kind) {
  case event_kind::fault: return "fault";
  case event_kind::generation: return "generation";
  case event_kind::rebuild: return "rebuild";
  case event_kind::replay: return "replay";
  case event_kind::rank_down: return "rank_down";
  case event_kind::rank_up: return "rank_up";
  }
  return "unknown";
}

std::string_view name_of(fault_reason reason) {
  switch (reason) {
  case fault_reason::none: return "none";
  case fault_reason::died: return "died";
  case fault_reason::stopped: return "stopped";
  case fault_reason::stuck: return "stuck";
  case fault_reason::garbled: return "garbled";
  case fault_reason::start_failed: return "start_failed";
  case fault_reason::supervisor_ended: return "supervisor_ended";
  case fault_reason::communicator: return "communicator";
  case fault_reason::requested: return "requested";
  case fault_reason::wrong_version: return "wrong_version";
  case fault_reason::context_lost: return "context_lost";
  case fault_reason::node_lost: return "node_lost";
  case fault_reason::resource_limit: return "resource_limit";
  case fault_reason::device_lost: return "device_lost";
  }
  return "unknown";
}

std::string_view name_of(progress state) {
  switch (state) {
  case progress::waiting: return "waiting";
  case progress::sent: return "sent";
  case progress::taken: return "taken";
  case progress::cut_off: return "cut_off";
  case progress::finished: return "finished";
  case progress::passive: return "passive";
  }
  return "unknown";
}

std::string to_string(const event& what) {
  std::string line{name_of(what.kind)};
  if (what.rank != no_rank)
    line += fmt::format(" {}rank {}", what.spare ? "spare of " : "", what.rank);
  if (!what.team.empty())
    line += " team " + runtime::quote(what.team);
  for (const auto& [name, number] :
       {std::pair{"generation", what.generation}, {"epoch", what.epoch}, {"tag", what.tag}}) {
    if (number != 0)
      line += fmt::format(" {} {}", name, number);
  }
  if (what.reason != fault_reason::none)
    line += fmt::format(" ({})", name_of(what.reason));
  return what.cause.empty() ? line : line + ": " + runtime::one_line(what.cause);
}

std::string to_string(const failure& what) {
  const auto where = what.rank == no_rank ? std::string{} : fmt::format(" on rank {}", what.rank);
  return fmt::format("{}{}: {} ({})", name_of(what.code), where, what.cause, name_of(what.effect));
}

} // namespace regroup
