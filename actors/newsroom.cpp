#include "actors/newsroom.hpp"

#include "actors/supervision.hpp"

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>

namespace regroup {
namespace {

using json = nlohmann::ordered_json;

json before(time_point now, time_point then) {
  if (then == time_point{})
    return nullptr;
  return std::chrono::duration<double, std::milli>{now - then}.count();
}

} // namespace

std::string to_json(const flight_record& record) {
  json all{{"version", 1}, {"requests", json::array()}, {"events", json::array()}};
  for (const auto& each : record.requests) {
    auto ranks = json::object();
    for (const auto& [rank, state] : each.ranks)
      ranks[std::to_string(rank)] = name_of(state);
    all["requests"].push_back({{"serial", each.serial},
                               {"tag", each.tag},
                               {"operation", each.operation},
                               {"team", each.team},
                               {"stage", each.stage},
                               {"attempts", each.attempts},
                               {"epoch", each.epoch},
                               {"error", each.error ? json(name_of(each.error.value())) : json()},
                               {"accepted_ms", before(record.time, each.accepted)},
                               {"started_ms", before(record.time, each.started)},
                               {"fenced_ms", before(record.time, each.fenced)},
                               {"answered_ms", before(record.time, each.answered)},
                               {"ranks", std::move(ranks)}});
  }
  for (const auto& each : record.events) {
    all["events"].push_back({{"kind", name_of(each.kind)},
                             {"ms", before(record.time, each.time)},
                             {"rank", each.rank == no_rank ? json() : json(each.rank)},
                             {"generation", each.generation},
                             {"spare", each.spare},
                             {"team", each.team},
                             {"epoch", each.epoch},
                             {"tag", each.tag},
                             {"reason", name_of(each.reason)},
                             {"cause", each.cause}});
  }
  return all.dump(-1, ' ', false, json::error_handler_t::replace);
}

namespace actors {
namespace {

constexpr std::size_t most_recent_events = 1024;

class flight_writer final : public caf::event_based_actor {
public:
  flight_writer(caf::actor_config& cfg, const std::string& file)
      : event_based_actor{cfg}, file_{std::filesystem::absolute(file)} {}

  const char* name() const override { return "regroup.flight_writer"; }

  caf::behavior make_behavior() override {
    // Of the faults that have piled up in the mailbox, only the last is written.
    return {
        [this](const event& fault) {
          if (!std::exchange(latest_, fault.flight))
            send(this, wake_up{});
        },
        [this](wake_up) { write(*std::exchange(latest_, {})); },
    };
  }

private:
  /// A reader sees the old record or the new one. A full disk keeps the old.
  void write(const flight_record& record) const {
    const auto draft = fmt::format("{}.{}.new", file_.string(), id());
    std::error_code ignored;
    if (std::ofstream{draft} << to_json(record) << '\n' << std::flush)
      std::filesystem::rename(draft, file_, ignored);
    std::filesystem::remove(draft, ignored);
  }

  std::filesystem::path file_;
  std::shared_ptr<const flight_record> latest_;
};

} // namespace

newsroom::newsroom(caf::actor_system& system, const std::string& file, recent_requests requests)
    : requests_{std::move(requests)} {
  if (!file.empty())
    writer_ = system.spawn<flight_writer, caf::detached>(file);
}

std::optional<failure> newsroom::subscribe(const caf::actor_addr& listener) {
  return add_listener(listeners_, listener, no_rank);
}

void newsroom::publish(event news) {
  if (recent_.size() == most_recent_events)
    recent_.pop_front();
  recent_.push_back(news);
  if (news.kind == event_kind::fault && !news.spare && (writer_ || !listeners_.empty())) {
    news.flight = std::make_shared<const flight_record>(dump());
    if (writer_)
      compat::post(writer_, news);
  }
  for (const auto& listener : listeners_)
    notify<caf::actor>(listener, news);
}

void newsroom::compare(const device_status& before, const device_status& after) {
  const auto tell = [&](event_kind kind, std::string cause = {}) {
    publish({.kind = kind,
             .time = std::chrono::steady_clock::now(),
             .rank = after.rank,
             .generation = after.generation,
             .cause = std::move(cause)});
  };
  if (after.generation != before.generation)
    tell(event_kind::generation);
  if (after.state == device_state::up && std::erase(down_, after.rank) != 0)
    tell(event_kind::rank_up);
  if (after.state == device_state::down && before.state != device_state::down) {
    if (std::ranges::count(down_, after.rank) == 0)
      down_.push_back(after.rank);
    tell(event_kind::rank_down, after.last_fault);
  }
}

flight_record newsroom::dump() const {
  return {std::chrono::steady_clock::now(), requests_(), {recent_.begin(), recent_.end()}};
}

} // namespace actors
} // namespace regroup
