#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace regroup::runtime {

/// Starts a thread that never takes a signal which was meant for the service.
std::thread start_quietly(const char* name, std::function<void()> body);

/// Does, in order, what may block and so cannot be done in an actor. Its thread starts with the
/// first job. Any thread may call it, and no job may throw.
class side_thread {
public:
  explicit side_thread(const char* name) : name_{name} {}
  side_thread(const side_thread&) = delete;
  side_thread& operator=(const side_thread&) = delete;
  ~side_thread() { finish(); }

  /// The job is also destroyed on that thread.
  void post(std::function<void()> job);

  /// Calls `done` until it returns true, while other jobs go on.
  void poll(std::function<bool()> done);

  std::size_t backlog() const;
  bool has_started() const;

  /// Waits for the jobs, and gives up polling. From then on a job runs once, in its caller.
  void finish();

private:
  void run();

  const char* name_;
  mutable std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<bool()>> jobs_;
  bool finished_ = false;
  std::thread thread_;
};

} // namespace regroup::runtime
