#pragma once

#include <regroup/ids.hpp>
#include <regroup/result.hpp>

#include <coroutine>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

namespace detail {

/// Owns what is to run when one reply comes. Any thread may use it.
class callback_list {
public:
  using callbacks = std::vector<std::function<void()>>;

  /// Returns false, and keeps nothing, if the reply has come.
  bool add(const std::function<void()>& callback) {
    const std::scoped_lock lock{mutex_};
    if (!closed_)
      waiting_.push_back(callback);
    return !closed_;
  }

  callbacks close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    return std::exchange(waiting_, {});
  }

private:
  std::mutex mutex_;
  callbacks waiting_;
  bool closed_ = false;
};

} // namespace detail

/// Gives access to a reply that is on its way. It always comes, by the request's deadline. Dropping
/// the handle leaves the request running, and what has been given to `then` still runs.
template <class T>
class pending {
public:
  /// Handles come from `submit`. Without `callbacks`, `then` and `co_await` block as `get` does.
  explicit pending(std::shared_future<result<T>> reply,
                   std::weak_ptr<detail::callback_list> callbacks = {})
      : reply_{std::move(reply)}, callbacks_{std::move(callbacks)} {}

  bool ready() const { return wait_for(duration::zero()); }

  /// Returns whether the reply has come.
  bool wait_for(duration limit) const {
    return reply_.wait_for(limit) == std::future_status::ready;
  }

  /// Blocks until the reply has come, so it is not for use inside an actor.
  result<T> get() const { return reply_.get(); }

  /// Calls `next` once with the result. If the reply has come, that happens here and now. Otherwise
  /// it happens in an actor that runs all the client's callbacks, one at a time and in the order of
  /// the replies, so `next` should not block. It may submit requests, and must not throw.
  template <std::invocable<const result<T>&> F>
  void then(F next) const {
    // NOLINTNEXTLINE(bugprone-exception-escape): that ends the process, whichever thread calls
    const std::function<void()> call = [reply = reply_,
                                        kept = std::make_shared<F>(std::move(next))]() noexcept {
      std::invoke(*kept, reply.get());
    };
    if (ready() || !defer(call))
      call();
  }

  // `co_await` gives the result. The coroutine goes on where `then` would have called.

  bool await_ready() const { return ready(); }
  bool await_suspend(std::coroutine_handle<> waiter) const { return defer(waiter); }
  result<T> await_resume() const { return get(); }

#if __GNUC__ < 13 && !defined(__clang__)
  const pending& operator co_await() const& { return *this; }
  /// This compiler corrupts an aggregate, such as a request, that is made in a `co_await` operand.
  pending operator co_await() const&& {
    static_assert(sizeof(T) == 0, "GCC 12 miscompiles this: name the pending, then co_await it");
    return *this;
  }
#endif

private:
  /// The callback may destroy this handle before the call returns.
  bool defer(const std::function<void()>& callback) const {
    const auto held = callbacks_.lock();
    return held && held->add(callback);
  }

  std::shared_future<result<T>> reply_;
  /// The client owns the list until the reply comes.
  std::weak_ptr<detail::callback_list> callbacks_;
};

} // namespace regroup
#pragma GCC visibility pop
