#pragma once

#include "runtime/base/os.hpp"
#include "runtime/base/protocol.hpp"

#include <regroup/buffer.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

namespace regroup::actors {

/// Carries word from the last handle of an allocation or a module, which may die on any thread and
/// after its actor system, to the world. It therefore uses nothing of CAF.
class release_queue : public std::enable_shared_from_this<release_queue> {
public:
  using released = std::variant<allocation_id, runtime::module_id>;

  /// Must be called before the first handle is made.
  void wake_with(std::weak_ptr<const runtime::doorbell> bell) { bell_ = std::move(bell); }

  /// The world hears when this and its copies are gone.
  std::shared_ptr<const void> make_keeper(released what) {
    return std::make_shared<const keeper>(weak_from_this(), what);
  }

  any_buffer make_handle(const buffer_id& id) { return {id, make_keeper(id.allocation)}; }

  std::vector<released> take() {
    if (!any_.load())
      return {};
    const std::scoped_lock lock{mutex_};
    any_ = false;
    return std::exchange(released_, {});
  }

private:
  struct keeper {
    keeper(std::weak_ptr<release_queue> to, released what) : queue{std::move(to)}, id{what} {}
    keeper(const keeper&) = delete;
    keeper& operator=(const keeper&) = delete;
    ~keeper() {
      if (const auto alive = queue.lock())
        alive->push(id);
    }

    std::weak_ptr<release_queue> queue;
    released id;
  };

  void push(released id) {
    const std::scoped_lock lock{mutex_};
    released_.push_back(id);
    if (const auto bell = bell_.lock(); !any_.exchange(true) && bell)
      bell->ring();
  }

  std::weak_ptr<const runtime::doorbell> bell_;
  std::mutex mutex_;
  std::vector<released> released_;
  std::atomic<bool> any_{false};
};

} // namespace regroup::actors
