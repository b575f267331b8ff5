#include "runtime/service/statistics.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::service {

void statistics::note(const event& news) {
  if (news.kind == event_kind::rank_down)
    disturbed_.reset(); // no recovery will follow
  if (news.kind != event_kind::fault)
    return;
  ++totals_.faults[news.reason];
  const bool served = news.generation != 0 || news.reason == fault_reason::communicator;
  if (served && !news.spare && news.team.empty() && !disturbed_)
    disturbed_ = news.time;
}

void statistics::recovered(time_point now) {
  if (disturbed_)
    totals_.recovery.add(now - *disturbed_);
  disturbed_.reset();
}

world_metrics statistics::report(const config& settings, world_status now) const {
  auto all = totals_;
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (requests_.at(i).latency.count != 0)
      all.requests.emplace(detail::request_names.at(i), requests_.at(i));
  }
  all.name = settings.name;
  all.ready = judge(settings, now).ready;
  all.status = std::move(now);
  return all;
}

world_health statistics::judge(const config& settings, const world_status& now) const {
  auto reason = obstacle(settings, now);
  return {reason.empty(), now.state != world_state::failed && now.state != world_state::stopping,
          std::move(reason)};
}

std::string statistics::obstacle(const config& settings, const world_status& now) const {
  if (now.problem)
    return to_string(*now.problem);
  if (now.state == world_state::starting || now.state == world_state::stopping)
    return fmt::format("the world is {}", name_of(now.state));
  const auto down = std::ranges::find(now.devices, device_state::down, &device_status::state);
  const bool any_up = std::ranges::count(now.devices, device_state::up, &device_status::state) != 0;
  if (down != now.devices.end() && (settings.on_rank_loss == loss_policy::fail || !any_up))
    return fmt::format("rank {} is down, because {}", down->rank, down->last_fault);
  if (disturbed_ && std::chrono::steady_clock::now() - *disturbed_ > settings.timeout)
    return "a recovery has lasted longer than timeout";
  if (now.open_requests + now.leases >= settings.max_open_requests)
    return "max_open_requests are open";
  return {};
}

} // namespace regroup::service
