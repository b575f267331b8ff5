#include "actors/newsroom.hpp"

#include "actors/supervision.hpp"

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <fmt/core.h>

#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace regroup::actors {
namespace {

constexpr std::size_t most_recent_events = 1024;

class flight_writer final : public caf::event_based_actor {
public:
  flight_writer(caf::actor_config& cfg, const std::string& file,
                std::string (*format)(const flight_record&))
      : event_based_actor{cfg}, file_{std::filesystem::absolute(file)}, format_{format} {}

  const char* name() const override { return "regroup.flight_writer"; }

  caf::behavior make_behavior() override {
    // Of the faults that have piled up in the mailbox, only the last is written.
    return {
        [this](const event& fault) {
          if (!std::exchange(latest_, fault.flight))
            compat::post(caf::actor_cast<caf::actor>(this), wake_up{});
        },
        [this](wake_up) { write(*std::exchange(latest_, {})); },
    };
  }

private:
  /// A reader sees the old record or the new one. A full disk keeps the old.
  void write(const flight_record& record) const {
    const auto draft = fmt::format("{}.{}.{}.new", file_.string(), ::getpid(), id());
    std::error_code ignored;
    if (std::ofstream{draft} << format_(record) << '\n' << std::flush)
      std::filesystem::rename(draft, file_, ignored);
    std::filesystem::remove(draft, ignored);
  }

  std::filesystem::path file_;
  std::string (*format_)(const flight_record&);
  std::shared_ptr<const flight_record> latest_;
};

} // namespace

newsroom::newsroom(caf::actor_system& system, const config& settings, recent_requests requests)
    : requests_{std::move(requests)} {
  if (!settings.flight_file.empty())
    writer_ = system.spawn<flight_writer, caf::detached>(settings.flight_file, &to_json);
  if (!settings.trace_file.empty())
    tracer_ = system.spawn<flight_writer, caf::detached>(settings.trace_file, &to_trace);
}

void newsroom::close(bool with_trace) {
  if (tracer_ && with_trace)
    compat::post(tracer_, event{.flight = std::make_shared<const flight_record>(dump())});
  writer_ = tracer_ = nullptr;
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

std::vector<event> newsroom::compare(const device_status& before, const device_status& after) {
  std::vector<event> all;
  const auto tell = [&](event_kind kind, std::string cause = {}) {
    all.push_back({.kind = kind,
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
  return all;
}

flight_record newsroom::dump() const {
  return {std::chrono::steady_clock::now(), requests_(), {recent_.begin(), recent_.end()}};
}

} // namespace regroup::actors
