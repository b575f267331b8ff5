#include "runtime/pool/worker_host.hpp"

#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

exit_cause stopping_cause() {
  return {"the world is stopping", fault_reason::requested, blame::nobody};
}

} // namespace

worker_host::worker_host(config settings, std::function<void()> wake,
                         std::shared_ptr<const worker_source> source)
    : settings_{std::move(settings)}, wake_{std::move(wake)}, bell_{std::make_shared<doorbell>()},
      alarm_{unique_fd::open(
          "timerfd_create",
          [] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })},
      source_{source ? std::move(source)
                     : std::make_shared<worker_source>(worker_executable(settings_))},
      log_{settings_} {
  if (!settings_.flight_file.empty() || !settings_.trace_file.empty())
    file_writer_.start();
  thread_ = start_quietly("regroup-host", [this] { run(); });
}

worker_host::~worker_host() {
  join();
}

std::shared_ptr<worker_process> worker_host::spawn(worker_spec spec) {
  auto process = std::make_shared<worker_process>(std::move(spec), bell_);
  std::unique_lock lock{mutex_};
  if (stopping_) {
    lock.unlock();
    process->finish(stopping_cause());
  } else {
    requested_.push_back(process);
    bell_->ring();
  }
  return process;
}

void worker_host::wake_at(time_point when) {
  const auto since_boot = std::max<duration>(when.time_since_epoch(), 1ns); // 0 would disarm it
  itimerspec alarm{};
  alarm.it_value = {since_boot / 1s, (since_boot % 1s).count()};
  if (::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &alarm, nullptr) != 0)
    throw_errno("timerfd_settime");
}

void worker_host::stop() {
  const std::scoped_lock lock{mutex_};
  stopping_ = true;
  bell_->ring();
}

void worker_host::join() {
  give_up_at_ = later(clock::now(), settings_.fence_grace);
  stop();
  if (thread_.joinable())
    thread_.join();
  checkpointer_.finish(later(clock::now(), settings_.fence_grace));
  mapper_->finish();
  file_writer_.finish(later(clock::now(), settings_.fence_grace));
  log_.close();
}

void worker_host::run() {
  // A stopped child raises no event short of SIGCHLD, which is the service's, so it is polled for.
  const auto interval =
      std::clamp<duration>(std::min(settings_.stop_grace, settings_.start_limit) / 2, 5ms, 1s);
  auto next_check = clock::now() + interval;
  for (;;) {
    const bool stopping = take_requests();
    std::erase_if(children_, [](const auto& child) { return child->state() == life::exited; });
    if (stopping && wind_down())
      break;
    bool news = wait(next_check);
    if (const auto now = clock::now(); now >= next_check) {
      next_check = now + interval;
      for (const auto& child : children_) {
        if (child->state() == life::running) {
          child->check_liveness(now, settings_);
          news |= child->state() != life::running;
        }
      }
    }
    if (news)
      wake_();
  }
  template_.stop();
  stopped_ = true;
  std::exchange(wake_, {})();
}

/// Returns whether every worker has ended, and all that was borrowed has gone back.
bool worker_host::wind_down() {
  if (clock::now() > give_up_at_.load())
    std::erase_if(children_, [](const auto& child) { return child->pid() == 0; });
  if (children_.empty() && !std::exchange(returning_, true))
    mapper_->give_all_back([this] {
      returned_ = true;
      bell_->ring();
    });
  return returned_;
}

/// Returns whether the host is stopping.
bool worker_host::take_requests() {
  std::unique_lock lock{mutex_};
  const auto requested = std::exchange(requested_, {});
  const bool stopping = stopping_;
  lock.unlock();
  for (const auto& child : requested) {
    if (stopping)
      child->finish(stopping_cause());
    else
      child->start(clock::now(), *source_, template_, settings_.faults.get(), mapper_->loans());
    children_.push_back(child);
  }
  if (stopping) {
    for (const auto& child : children_)
      child->kill(stopping_cause());
  }
  return stopping;
}

/// Sleeps until something happens, and returns whether the world should hear of it.
bool worker_host::wait(time_point until) {
  std::vector<pollfd> watched{{bell_->fd().get(), POLLIN, 0}, {alarm_.get(), POLLIN, 0}};
  for (const auto& child : children_) {
    watched.push_back({child->hung_up_ ? -1 : child->channel_->socket.get(), 0, 0});
    watched.push_back({child->body_->exit_fd(), POLLIN, 0});
    watched.push_back({child->output_.fd(), POLLIN, 0});
    if (child->hung_up_ && child->body_->exit_fd() < 0)
      until = std::min(until, clock::now() + 1ms);
  }
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(until - clock::now());
  ::poll(watched.data(), watched.size(), static_cast<int>(std::max(timeout, 0ms).count()));

  std::uint64_t expirations = 0;
  bool news = watched[0].revents != 0 && bell_->clear();
  news |= watched[1].revents != 0 && ::read(alarm_.get(), &expirations, sizeof expirations) > 0;
  for (std::size_t i = 0; i < children_.size(); ++i) {
    auto& child = *children_[i];
    const auto events = std::span{watched}.subspan(2 + (3 * i), 3);
    const bool closed = events[0].revents != 0;
    const bool ended = events[1].revents != 0;
    if (closed || ended || events[2].revents != 0)
      child.output_.read(log_);
    child.check_ready();
    if (closed)
      child.hang_up();
    if (ended || (child.hung_up_ && child.body_->exit_fd() < 0))
      child.try_reap();
    child.check_lost();
    news |= closed || child.state() == life::exited;
  }
  return news;
}

} // namespace regroup::runtime
