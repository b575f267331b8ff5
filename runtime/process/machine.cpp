#include "runtime/process/machine.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace regroup::runtime {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

epitaph stopping_cause() {
  return {"the world is stopping", fault_reason::requested, blame::nobody};
}

/// A thread started meanwhile inherits the mask, and so never takes one of the service's signals.
class signals_blocked {
public:
  signals_blocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
  sigset_t previous_{};
};

} // namespace

machine::machine(config settings, std::function<void()> wake)
    : settings_{std::move(settings)}, wake_{std::move(wake)}, bell_{std::make_shared<doorbell>()},
      alarm_{unique_fd::checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
                                "timerfd_create")} {
  const signals_blocked guard;
  thread_ = std::thread{[this] { run(); }};
}

machine::~machine() {
  join();
}

std::shared_ptr<worker_process> machine::spawn(worker_spec spec) {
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

void machine::wake_at(time_point when) {
  const auto since_boot = std::max<duration>(when.time_since_epoch(), 1ns); // 0 would disarm it
  itimerspec alarm{};
  alarm.it_value = {since_boot / 1s, (since_boot % 1s).count()};
  if (::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &alarm, nullptr) != 0)
    throw_errno("timerfd_settime");
}

void machine::stop() {
  const std::scoped_lock lock{mutex_};
  stopping_ = true;
  bell_->ring();
}

void machine::join() {
  stop();
  if (thread_.joinable())
    thread_.join();
}

void machine::run() {
  ::pthread_setname_np(::pthread_self(), "regroup-machine");
  // A stopped child raises no event short of SIGCHLD, which is the service's, so it is polled for.
  const auto interval =
      std::clamp<duration>(std::min(settings_.stop_grace, settings_.start_limit) / 2, 5ms, 1s);
  auto next_check = clock::now() + interval;
  for (;;) {
    const bool stopping = take_requests();
    std::erase_if(children_, [](const auto& child) { return child->state() == life::exited; });
    if (stopping && children_.empty())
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
  stopped_ = true;
  std::exchange(wake_, {})();
}

/// Returns whether the machine is stopping.
bool machine::take_requests() {
  std::unique_lock lock{mutex_};
  const auto requested = std::exchange(requested_, {});
  const bool stopping = stopping_;
  lock.unlock();
  for (const auto& child : requested) {
    if (stopping)
      child->finish(stopping_cause());
    else
      child->start(clock::now(), settings_.faults.get());
    children_.push_back(child);
  }
  if (stopping) {
    for (const auto& child : children_)
      child->kill(stopping_cause());
  }
  return stopping;
}

/// Sleeps until something happens, and returns whether the world should hear of it.
bool machine::wait(time_point until) {
  std::vector<pollfd> watched{{bell_->fd().get(), POLLIN, 0}, {alarm_.get(), POLLIN, 0}};
  for (const auto& child : children_) {
    watched.push_back({child->hung_up_ ? -1 : child->channel_->socket.get(), 0, 0});
    watched.push_back({child->pidfd_.get(), POLLIN, 0});
    if (child->hung_up_ && !child->pidfd_)
      until = std::min(until, clock::now() + 1ms);
  }
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(until - clock::now());
  ::poll(watched.data(), watched.size(), static_cast<int>(std::max(timeout, 0ms).count()));

  std::uint64_t expirations = 0;
  bool news = watched[0].revents != 0 && bell_->clear();
  news |= watched[1].revents != 0 && ::read(alarm_.get(), &expirations, sizeof expirations) > 0;
  for (std::size_t i = 0; i < children_.size(); ++i) {
    auto& child = *children_[i];
    const bool closed = watched[2 + (2 * i)].revents != 0;
    const bool ended = watched[3 + (2 * i)].revents != 0;
    child.check_ready();
    if (closed)
      child.hang_up();
    if (ended || (child.hung_up_ && !child.pidfd_))
      child.try_reap();
    child.check_lost();
    news |= closed || child.state() == life::exited;
  }
  return news;
}

} // namespace regroup::runtime
