#include "actors/rank_supervisor.hpp"

#include "runtime/pool/injector.hpp"
#include "runtime/pool/process/process_link.hpp"

#include <csignal>

namespace regroup::actors {

rank_supervisor::rank_supervisor(rank_context context, runtime::local_workers& workers,
                                 std::span<const device_status> ranks, observer parent)
    : context_{std::move(context)}, workers_{workers}, parent_{std::move(parent)} {
  workers_.promote_by([this](rank_id rank, std::uint64_t process) {
    compat::post(device(rank), promote_spare{process});
  });
  for (const auto& last : ranks)
    spawn(ranks_.emplace_back(supervised{{}, last}));
}

void rank_supervisor::start(std::function<runtime::worker_spec(rank_id)> spec_of) {
  spec_of_ = std::move(spec_of);
  for (const auto& rank : ranks_)
    compat::post(rank.device, placed{spec_of_(rank.status.rank)});
}

void rank_supervisor::spawn(supervised& rank) {
  rank.device =
      spawn_device(context_.system, context_.parent, context_.host, context_.settings, rank.status);
  report_end_of(rank.device, rank.status.rank, context_.parent);
  if (spec_of_)
    compat::post(rank.device, placed{spec_of_(rank.status.rank)});
}

void rank_supervisor::take(const rank_news& news, time_point now) {
  std::visit([&](const auto& what) { this->follow(what, now); }, news.what);
}

/// The pool is polled first, since the ledger must hear that a worker is lost before it hears what
/// has come of that.
void rank_supervisor::follow(const device_context_changed& news, time_point now) {
  workers_.poll(now);
  auto& rank = ranks_.at(index_of(news.status.rank));
  rank.status = news.status;
  rank.process = news.process;
  parent_.device_changed(news.status, true);
  if (news.status.state == device_state::up)
    workers_.attach(news.status.rank, news.status.generation, runtime::link_to(news.process),
                    news.retires);
}

void rank_supervisor::follow(const device_changed& news, time_point /*now*/) {
  ranks_.at(index_of(news.status.rank)).status = news.status;
  if (news.spare)
    workers_.add_spare(news.status.rank, runtime::link_to(news.spare));
  parent_.device_changed(news.status, false);
}

/// A device's worker goes with it, and the rank's memory does not.
void rank_supervisor::follow(const device_ended& news, time_point now) {
  auto& rank = ranks_.at(index_of(news.rank));
  auto& last = rank.status;
  last.state = device_state::starting;
  last.pid = last.spares = 0;
  last.down_cause.clear();
  last.last_fault = "its device actor ended: " + news.reason;
  spawn(rank);
  follow(event{.time = now,
               .rank = last.rank,
               .generation = last.generation,
               .reason = fault_reason::supervisor_ended,
               .cause = last.last_fault},
         now);
  follow(device_context_changed{last, nullptr}, now);
}

/// The device may have seen the loss before the pool, and the event's flight record has to show it.
void rank_supervisor::follow(const event& fault, time_point now) {
  if (fault.reason == fault_reason::context_lost)
    throw runtime::context_lost{fault.rank, fault.cause};
  workers_.poll(now);
  if (fault.reason == fault_reason::device_lost && !fault.spare)
    workers_.lose_device(fault.rank, fault.cause);
  parent_.fault(fault);
}

void rank_supervisor::follow(const remote::device_command& command, time_point /*now*/) const {
  using enum remote::device_command::kind;
  const auto& to = device(command.rank);
  if (command.what == rebuild)
    compat::post(to, rebuild_context{});
  else if (command.what == revive)
    compat::post(to, regroup::revive{});
  else
    compat::post(to, crash{command.what == crash_device ? testing::supervisor::device
                                                        : testing::supervisor::context});
}

void rank_supervisor::strike_at_shutdown(testing::injector& faults) const {
  using testing::fault_kind;
  for (const auto& rank : ranks_) {
    const auto claimed = rank.process
                             ? faults.board().pass({testing::point::shutdown, rank.status.rank})
                             : std::nullopt;
    if (!claimed)
      continue;
    switch (claimed->fault.what) {
    case fault_kind::kill: rank.process->signal(SIGKILL); break;
    case fault_kind::stop: rank.process->signal(SIGSTOP); break;
    case fault_kind::crash: rank.process->signal(SIGSEGV); break;
    default: compat::post(rank.device, crash{claimed->fault.actor});
    }
  }
  faults.serve();
}

void rank_supervisor::stop(const failure& why) {
  for (const auto& rank : std::exchange(ranks_, {}))
    dismiss(rank.device, why);
}

void start_probe(const rank_context& context) {
  runtime::probe(*context.host, context.settings,
                 [parent = context.parent](runtime::probe_result found) {
                   notify<caf::actor>(parent, rank_news{std::move(found)});
                 });
}

} // namespace regroup::actors
