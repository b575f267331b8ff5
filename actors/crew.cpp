#include "actors/crew.hpp"

#include "actors/front_desk.hpp"
#include "runtime/faults/injector.hpp"
#include "runtime/process/process_link.hpp"

#include <caf/actor_companion.hpp>

#include <csignal>

namespace regroup::actors {
namespace {

using testing::fault_kind;

void crash_supervisor(const crew_member& of, testing::supervisor which) {
  compat::post(caf::actor_cast<caf::actor>(of.device), crash{which});
}

/// The return address of a `client` is no actor that could be ended.
bool end_client(const caf::strong_actor_ptr& sender) {
  if (!sender || dynamic_cast<caf::actor_companion*>(sender->get()) != nullptr)
    return false;
  caf::anon_send_exit(caf::actor_cast<caf::actor>(sender), caf::exit_reason::kill);
  return true;
}

} // namespace

void follow(crew_member& member, const device_context_changed& news, runtime::dispatcher& links) {
  const auto& device = member.status = news.status;
  member.process = news.process;
  if (device.state == device_state::up)
    links.attach(device.rank, device.generation, runtime::link_to(news.process));
}

void follow(crew_member& member, const device_changed& news, runtime::dispatcher& links) {
  member.status = news.status;
  if (news.spare)
    links.add_spare(news.status.rank, runtime::link_to(news.spare));
}

crew_member* find_by_device(crew& ranks, const caf::actor_addr& device) {
  const auto found =
      std::ranges::find(ranks, device, [](const auto& each) { return each.device.address(); });
  return found == ranks.end() ? nullptr : &*found;
}

std::pair<device_status, event> after_crash(device_status last, const caf::error& reason) {
  last.state = device_state::starting;
  last.pid = last.spares = 0;
  last.down_cause.clear();
  last.last_fault = "its device actor ended: " + to_string(reason);
  return {last,
          {.time = std::chrono::steady_clock::now(),
           .rank = last.rank,
           .generation = last.generation,
           .reason = fault_reason::supervisor_ended,
           .cause = last.last_fault}};
}

void serve_faults(testing::injector& faults, const crew& ranks, front_desk& desk) {
  faults.serve([&](const testing::fault& what, rank_id rank, std::uint32_t entry) {
    if (what.what == fault_kind::client_exit)
      return end_client(desk.sender_of(entry));
    const bool known = rank >= 0 && rank < std::ssize(ranks);
    if (known)
      crash_supervisor(ranks[static_cast<std::size_t>(rank)], what.actor);
    return known;
  });
}

void strike_at_shutdown(testing::injector& faults, const crew& ranks) {
  for (const auto& member : ranks) {
    const auto claimed = member.process
                             ? faults.board().pass({testing::point::shutdown, member.status.rank})
                             : std::nullopt;
    if (!claimed)
      continue;
    switch (claimed->fault.what) {
    case fault_kind::kill: member.process->signal(SIGKILL); break;
    case fault_kind::stop: member.process->signal(SIGSTOP); break;
    case fault_kind::crash: member.process->signal(SIGSEGV); break;
    default: crash_supervisor(member, claimed->fault.actor);
    }
  }
  faults.serve();
}

} // namespace regroup::actors
