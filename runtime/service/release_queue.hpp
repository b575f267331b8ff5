#pragma once

#include "runtime/base/os.hpp"
#include "runtime/ledger/sinks.hpp"
#include "runtime/pool/memory_mapper.hpp"

#include <regroup/buffer.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

namespace regroup::service {

/// The mapper has mapped or inspected what a lease or a loan is about.
struct memory_reached {
  runtime::entry_ref lease;
  runtime::memory_mapper::outcome memory;
};

struct lease_ended {
  runtime::entry_ref lease;
  rank_id rank = no_rank;
  /// This flag is false if nobody has asked for the pointer, as when the reply was never read.
  bool touched = true;
  /// Why the service's work on the memory has failed.
  std::optional<failure> problem{};
};

/// Another thread has this run where it may call the broker.
using errand = std::function<void()>;

/// Owns the news that the broker has not taken yet: from its threads, and from the last handle of
/// an allocation, a module or a lease. A handle may die on any thread, and after its actor system.
class release_queue : public std::enable_shared_from_this<release_queue> {
public:
  using owned = std::variant<allocation_id, runtime::module_id>;
  using released = std::variant<owned, memory_reached, lease_ended, errand>;

  /// This must be called before the first handle is made.
  void wake_with(std::weak_ptr<const runtime::doorbell> bell) { bell_ = std::move(bell); }

  /// The world hears when the result and its copies are gone.
  std::shared_ptr<const void> make_keeper(owned what) {
    return std::make_shared<const keeper>(weak_from_this(), what);
  }

  any_buffer make_handle(const buffer_id& id) { return {id, make_keeper(id.allocation)}; }

  void push(released news) {
    const std::scoped_lock lock{mutex_};
    if (closed_)
      return;
    released_.push_back(std::move(news));
    if (const auto bell = bell_.lock(); !any_.exchange(true) && bell)
      bell->ring();
  }

  std::vector<released> take() {
    if (!any_.load())
      return {};
    const std::scoped_lock lock{mutex_};
    any_ = false;
    return std::exchange(released_, {});
  }

  /// Drops what is here, and all later news.
  void close() {
    std::unique_lock lock{mutex_};
    closed_ = true;
    const auto dropped = std::exchange(released_, {});
    lock.unlock();
  }

private:
  struct keeper {
    keeper(std::weak_ptr<release_queue> to, owned what) : queue{std::move(to)}, id{what} {}
    keeper(const keeper&) = delete;
    keeper& operator=(const keeper&) = delete;
    ~keeper() {
      if (const auto alive = queue.lock())
        alive->push(id);
    }

    std::weak_ptr<release_queue> queue;
    owned id;
  };

  std::weak_ptr<const runtime::doorbell> bell_;
  std::mutex mutex_;
  std::vector<released> released_;
  bool closed_ = false;
  std::atomic<bool> any_{false};
};

} // namespace regroup::service
