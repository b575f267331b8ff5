#include "runtime/base/side_thread.hpp"

#include <pthread.h>

#include <cfenv>
#include <csignal>
#include <list>
#include <utility>

namespace regroup::runtime {
namespace {

/// Blocks this thread's signals while it lives. A thread started meanwhile inherits the mask.
class signals_blocked {
public:
  signals_blocked() {
    sigset_t all;
    ::sigfillset(&all);
    for (const int own_fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP})
      ::sigdelset(&all, own_fault);
    ::pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
  sigset_t previous_{};
};

} // namespace

std::thread start_quietly(const char* name, std::function<void()> body) {
  const signals_blocked guard;
  return std::thread{[name, run = std::move(body)] {
    ::pthread_setname_np(::pthread_self(), name);
    std::fesetenv(FE_DFL_ENV);
    run();
  }};
}

void side_thread::start() {
  const std::scoped_lock lock{queue_->mutex};
  if (!thread_.joinable() && !queue_->finished)
    thread_ = start_quietly(name_, [work = queue_] { run(*work); });
}

void side_thread::post(std::function<void()> job) {
  poll([once = std::move(job)] {
    once();
    return true;
  });
}

void side_thread::poll(std::function<bool()> done) {
  std::unique_lock lock{queue_->mutex};
  if (!thread_.joinable()) {
    lock.unlock();
    done();
    return;
  }
  queue_->jobs.push_back(std::move(done));
  queue_->changed.notify_all();
}

std::size_t side_thread::backlog() const {
  const std::scoped_lock lock{queue_->mutex};
  return queue_->jobs.size();
}

void side_thread::finish(time_point limit) {
  std::unique_lock lock{queue_->mutex};
  queue_->finished = true;
  queue_->changed.notify_all();
  auto running = std::move(thread_);
  if (!running.joinable())
    return;
  const bool ended = queue_->changed.wait_until(lock, limit, [this] { return queue_->ended; });
  const auto dropped = std::exchange(queue_->jobs, {});
  lock.unlock();
  ended ? running.join() : running.detach();
}

void side_thread::run(queue& work) {
  using namespace std::chrono_literals;
  using clock = std::chrono::steady_clock;
  std::list<std::function<bool()>> polled;
  auto last_job = clock::now();
  for (;;) {
    std::unique_lock lock{work.mutex};
    const auto has_news = [&] { return work.finished || !work.jobs.empty(); };
    // The thread spins at first, and then naps for about 1% of the wait.
    if (const auto waited = clock::now() - last_job; polled.empty())
      work.changed.wait(lock, has_news);
    else if (waited > 5ms)
      work.changed.wait_for(lock, std::min<clock::duration>(waited / 100, 1ms), has_news);
    if (work.jobs.empty() && work.finished) {
      work.ended = true;
      work.changed.notify_all();
      return;
    }
    const bool fresh = !work.jobs.empty();
    if (fresh) {
      polled.push_back(std::move(work.jobs.front()));
      work.jobs.pop_front();
      last_job = clock::now();
    }
    lock.unlock();
    if (!fresh) {
      polled.remove_if([](const auto& done) { return done(); });
      std::this_thread::yield();
    } else if (polled.back()()) {
      polled.pop_back();
    }
  }
}

} // namespace regroup::runtime
