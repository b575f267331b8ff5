#include "runtime/base/side_thread.hpp"

#include <pthread.h>

#include <csignal>
#include <list>
#include <utility>

namespace regroup::runtime {
namespace {

/// A thread started meanwhile inherits the mask.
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
    run();
  }};
}

void side_thread::post(std::function<void()> job) {
  poll([once = std::move(job)] {
    once();
    return true;
  });
}

void side_thread::poll(std::function<bool()> done) {
  std::unique_lock lock{mutex_};
  if (finished_) {
    lock.unlock();
    done();
    return;
  }
  jobs_.push_back(std::move(done));
  if (!thread_.joinable())
    thread_ = start_quietly(name_, [this] { run(); });
  posted_.notify_one();
}

std::size_t side_thread::backlog() const {
  const std::scoped_lock lock{mutex_};
  return jobs_.size();
}

bool side_thread::has_started() const {
  const std::scoped_lock lock{mutex_};
  return thread_.joinable();
}

void side_thread::finish() {
  std::unique_lock lock{mutex_};
  finished_ = true;
  posted_.notify_one();
  auto running = std::move(thread_);
  lock.unlock();
  if (running.joinable())
    running.join();
}

void side_thread::run() {
  using namespace std::chrono_literals;
  using clock = std::chrono::steady_clock;
  std::list<std::function<bool()>> polled;
  auto last_job = clock::now();
  for (;;) {
    std::unique_lock lock{mutex_};
    const auto has_news = [&] { return finished_ || !jobs_.empty(); };
    // It spins at first, and then naps for about 1% of the wait.
    if (const auto waited = clock::now() - last_job; polled.empty())
      posted_.wait(lock, has_news);
    else if (waited > 5ms)
      posted_.wait_for(lock, std::min<clock::duration>(waited / 100, 1ms), has_news);
    if (jobs_.empty() && finished_)
      return;
    const bool fresh = !jobs_.empty();
    if (fresh) {
      polled.push_back(std::move(jobs_.front()));
      jobs_.pop_front();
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
