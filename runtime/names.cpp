#include <regroup/config.hpp>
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
  }
  return "unknown";
}

std::string_view name_of(effect outcome) {
  switch (outcome) {
  case effect::not_started: return "not_started";
  case effect::rolled_back: return "rolled_back";
  case effect::committed: return "committed";
  case effect::outputs_lost: return "outputs_lost";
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

std::string to_string(const failure& what) {
  const auto where = what.rank == no_rank ? std::string{} : fmt::format(" on rank {}", what.rank);
  return fmt::format("{}{}: {} ({})", name_of(what.code), where, what.cause, name_of(what.effect));
}

} // namespace regroup
