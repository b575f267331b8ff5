#include <regroup/config.hpp>
#include <regroup/testing/fault.hpp>

#include <fmt/core.h>

namespace regroup::testing {
namespace {

bool concerns_request(point at) {
  return at >= point::door && at <= point::in_transfer;
}

} // namespace

std::string_view name_of(fault_kind kind) {
  switch (kind) {
  case fault_kind::kill: return "kill";
  case fault_kind::stop: return "stop";
  case fault_kind::crash: return "crash";
  case fault_kind::illegal_address: return "illegal_address";
  case fault_kind::trap: return "trap";
  case fault_kind::stall: return "stall";
  case fault_kind::slow: return "slow";
  case fault_kind::hang: return "hang";
  case fault_kind::out_of_memory: return "out_of_memory";
  case fault_kind::comm_error: return "comm_error";
  case fault_kind::comm_init_failure: return "comm_init_failure";
  case fault_kind::abort_hang: return "abort_hang";
  case fault_kind::spawn_failure: return "spawn_failure";
  case fault_kind::ring_garbage: return "ring_garbage";
  case fault_kind::actor_crash: return "actor_crash";
  case fault_kind::client_exit: return "client_exit";
  case fault_kind::hold: return "hold";
  case fault_kind::error: return "error";
  }
  return "unknown";
}

std::string_view name_of(point at) {
  switch (at) {
  case point::spawn: return "spawn";
  case point::start_up: return "start_up";
  case point::connect: return "connect";
  case point::rebuild: return "rebuild";
  case point::abort: return "abort";
  case point::door: return "door";
  case point::allocation: return "allocation";
  case point::before_launch: return "before_launch";
  case point::in_flight: return "in_flight";
  case point::before_commit: return "before_commit";
  case point::after_commit: return "after_commit";
  case point::restore: return "restore";
  case point::in_transfer: return "in_transfer";
  case point::shutdown: return "shutdown";
  }
  return "unknown";
}

std::string_view name_of(supervisor actor) {
  switch (actor) {
  case supervisor::context: return "context";
  case supervisor::device: return "device";
  }
  return "unknown";
}

point fault::where() const {
  if (at)
    return *at;
  switch (what) {
  case fault_kind::out_of_memory: return point::allocation;
  case fault_kind::comm_init_failure: return point::connect;
  case fault_kind::abort_hang: return point::abort;
  case fault_kind::spawn_failure: return point::spawn;
  case fault_kind::error: return point::door;
  default: return point::before_launch;
  }
}

bool can_strike(fault_kind kind, point at) {
  const bool in_worker = at != point::spawn && at != point::door && at != point::shutdown;
  const bool linked = in_worker && at != point::start_up;
  switch (kind) {
  case fault_kind::kill:
  case fault_kind::stop:
  case fault_kind::crash: return in_worker || at == point::shutdown;
  case fault_kind::illegal_address:
  case fault_kind::trap:
  case fault_kind::slow:
  case fault_kind::hang:
  case fault_kind::hold: return in_worker;
  case fault_kind::stall: return at == point::before_launch || at == point::after_commit;
  case fault_kind::out_of_memory: return at == point::allocation;
  case fault_kind::comm_error: return at >= point::before_launch && at <= point::before_commit;
  case fault_kind::comm_init_failure: return at == point::connect || at == point::rebuild;
  case fault_kind::abort_hang: return at == point::abort;
  case fault_kind::spawn_failure: return at == point::spawn;
  case fault_kind::ring_garbage: return linked;
  case fault_kind::actor_crash: return linked || at == point::shutdown;
  case fault_kind::client_exit: return at >= point::before_launch && at <= point::in_transfer;
  case fault_kind::error: return at == point::door;
  }
  return false;
}

std::optional<std::string> check(const fault& what) {
  const auto at = what.where();
  if (name_of(at) == "unknown" || !can_strike(what.what, at))
    return fmt::format("{} cannot strike at {}", name_of(what.what), name_of(at));
  if (what.rank < no_rank || what.rank >= max_ranks)
    return fmt::format("rank is {}, and must be from 0 to {}", what.rank, max_ranks - 1);
  if (what.tag != 0 && !concerns_request(at))
    return fmt::format("no request passes {}, so a tag cannot match there", name_of(at));
  if (what.length < duration::zero() || what.length > longest_fault)
    return fmt::format("length must be from 0 to {} s", longest_fault.count());
  if (name_of(what.actor) == "unknown" || name_of(what.error) == "unknown" ||
      name_of(what.effect) == "unknown")
    return "actor, error or effect is not one of its named values";
  return std::nullopt;
}

std::string to_string(const fault& what) {
  return fmt::format("{}{} at {}{}", name_of(what.what),
                     what.rank == no_rank ? "" : fmt::format(" on rank {}", what.rank),
                     name_of(what.where()),
                     what.tag == 0 ? "" : fmt::format(" of tag {}", what.tag));
}

} // namespace regroup::testing
