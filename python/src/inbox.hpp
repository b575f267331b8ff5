#pragma once

#include <regroup/events.hpp>
#include <regroup/log.hpp>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <variant>

namespace regroup::python {

/// Owns what a world has for Python, until a Python thread takes it. So no thread of regroup's ever
/// waits for the interpreter. Any thread may use it.
class inbox {
public:
  /// A number is that of a request which has been answered.
  using item = std::variant<std::uint64_t, event, log_record>;

  /// Drops events and log records while Python is far behind.
  void add(item next) {
    constexpr std::size_t most_news = std::size_t{1} << 18U;
    const std::scoped_lock lock{mutex_};
    if (next.index() == 0 || items_.size() < most_news)
      items_.push_back(std::move(next));
    changed_.notify_one();
  }

  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    changed_.notify_one();
  }

  /// Waits, and returns nothing only once the inbox is closed and empty.
  std::deque<item> take() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return closed_ || !items_.empty(); });
    return std::exchange(items_, {});
  }

private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<item> items_;
  bool closed_ = false;
};

} // namespace regroup::python
