#include "runtime/service/event_publisher.hpp"

#include "runtime/base/descriptor.hpp"

#include <fmt/core.h>

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace regroup::service {
namespace {

constexpr std::size_t most_recent_events = 1024;

} // namespace

/// Owns a file that holds the latest of the records that it has been given.
class event_publisher::record_file : public std::enable_shared_from_this<record_file> {
public:
  record_file(const std::string& file, std::string (*format)(const flight_record&))
      : file_{std::filesystem::absolute(file)}, format_{format} {}

  /// Of the records that pile up while one is written, only the last is.
  void replace(runtime::side_thread& writer, std::shared_ptr<const flight_record> record) {
    if (!exchange(std::move(record)))
      writer.post([self = shared_from_this()] { self->write(*self->exchange({})); });
  }

private:
  std::shared_ptr<const flight_record> exchange(std::shared_ptr<const flight_record> next) {
    const std::scoped_lock lock{mutex_};
    return std::exchange(latest_, std::move(next));
  }

  /// A reader sees the old record or the new one. A full disk keeps the old.
  void write(const flight_record& record) const {
    const auto draft = fmt::format("{}.{}.{}.new", file_.string(), ::getpid(), ::gettid());
    std::error_code ignored;
    runtime::occupy_standard_descriptors();
    if (std::ofstream{draft} << format_(record) << '\n' << std::flush)
      std::filesystem::rename(draft, file_, ignored);
    std::filesystem::remove(draft, ignored);
  }

  std::filesystem::path file_;
  std::string (*format_)(const flight_record&);
  std::mutex mutex_;
  std::shared_ptr<const flight_record> latest_;
};

event_publisher::event_publisher(const config& settings, recent_requests requests)
    : requests_{std::move(requests)} {
  if (!settings.flight_file.empty())
    flight_file_ = std::make_shared<record_file>(settings.flight_file, &to_json);
  if (!settings.trace_file.empty())
    trace_file_ = std::make_shared<record_file>(settings.trace_file, &to_trace);
}

void event_publisher::close(bool with_trace) {
  if (trace_file_ && with_trace)
    trace_file_->replace(*writer_, std::make_shared<const flight_record>(dump()));
  flight_file_ = trace_file_ = nullptr;
}

void event_publisher::publish(event news, const std::function<void(const event&)>& listeners) {
  if (recent_.size() == most_recent_events)
    recent_.pop_front();
  recent_.push_back(news);
  if (news.kind == event_kind::fault && !news.spare && (flight_file_ || listeners)) {
    news.flight = std::make_shared<const flight_record>(dump());
    if (flight_file_)
      flight_file_->replace(*writer_, news.flight);
  }
  if (listeners)
    listeners(news);
}

std::vector<event> event_publisher::compare(const device_status& before,
                                            const device_status& after) {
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

flight_record event_publisher::dump() const {
  return {std::chrono::steady_clock::now(), requests_(), {recent_.begin(), recent_.end()}};
}

} // namespace regroup::service
