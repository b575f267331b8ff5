#pragma once

#include <regroup/ids.hpp>

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace regroup::runtime {

/// Starts a thread that never takes a signal which was meant for the service, and that rounds as
/// IEEE 754 does by default, whatever its parent does. Throws `std::system_error`.
std::thread start_quietly(const char* name, std::function<void()> body);

/// Owns a thread that does, in order, what may block and so cannot be done in an actor. Any thread
/// may call it, and no job may throw. Before `start` and after `finish`, a job runs once, in its
/// caller.
class side_thread {
public:
  explicit side_thread(const char* name) : name_{name} {}
  side_thread(const side_thread&) = delete;
  side_thread& operator=(const side_thread&) = delete;
  ~side_thread() { finish(); }

  /// Does nothing the second time. Throws `std::system_error` if no thread can be had.
  void start();

  /// The job is also destroyed on that thread.
  void post(std::function<void()> job);

  /// Calls `done` until it returns true, while other jobs go on.
  void poll(std::function<bool()> done);

  std::size_t backlog() const;

  /// Gives up polling, and waits for the jobs. Past `limit` it drops those that have not begun, and
  /// leaves the thread behind with the one in hand.
  void finish(time_point limit = time_point::max());

private:
  /// What the thread uses, and keeps alive if it is left behind.
  struct queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<bool()>> jobs;
    bool finished = false;
    bool ended = false;
  };

  static void run(queue& work);

  const char* name_;
  std::shared_ptr<queue> queue_ = std::make_shared<queue>();
  std::thread thread_;
};

} // namespace regroup::runtime
