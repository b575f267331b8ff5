#include "kernels/cpu_segments.hpp"
#include "runtime/base/spin.hpp"
#include "runtime/worker/actors/actor_loader.hpp"
#include "runtime/worker/interpreter.hpp"
#include "runtime/worker/processor.hpp"

#include <condition_variable>
#include <deque>
#include <thread>

namespace regroup::runtime {
namespace {

/// Runs built-in operations at once, on the calling thread.
class cpu_bench final : public workbench {
public:
  void run(const kernels::segment& work) override { kernels::run_on_cpu(work, 0, work.what.bytes); }
  void run(const kernels::conversion& work) override { kernels::run_on_cpu(work); }
  void transfer(std::byte* to, const std::byte* from, std::size_t bytes) override {
    std::copy_n(from, bytes, to);
  }
  std::shared_ptr<std::byte> borrow_staging() override {
    const std::shared_ptr block =
        std::make_unique_for_overwrite<std::array<std::byte, most_returned_bytes>>();
    return {block, block->data()};
  }
  void keep_order() override {}
};

/// Owns the thread that runs instructions on the host backend, and its queue.
class thread_processor final : public processor {
public:
  thread_processor(modules& code, port& link, std::function<void()> prepare)
      : modules_{code}, link_{link} {
    const auto work = [this, first = std::move(prepare)] { serve(first); };
    // A worker that is a Python process is never taken apart, and Python wants its main thread.
    if (code.actors() != nullptr)
      code.actors()->employ(work);
    else
      thread_ = std::thread{work};
  }

  thread_processor(const thread_processor&) = delete;
  thread_processor& operator=(const thread_processor&) = delete;

  /// Waits for the items in hand, and drops the rest.
  ~thread_processor() override {
    {
      const std::scoped_lock lock{mutex_};
      closed_ = true;
    }
    queued_.notify_one();
    thread_.join();
  }

  void run(std::span<const bound_item> items) override {
    {
      const std::scoped_lock lock{mutex_};
      const auto is_urgent = [](const auto& ticket) { return ticket.front().item.urgent; };
      queue_.emplace(is_urgent(items) ? std::ranges::find_if_not(queue_, is_urgent) : queue_.end(),
                     items.begin(), items.end());
      has_work_ = true;
    }
    queued_.notify_one();
  }

  activity poll(reporter& out) override {
    if (!news_.load())
      return activity::idle;
    const std::scoped_lock lock{mutex_};
    news_ = false;
    for (auto& [work, which, time] : std::exchange(over_, {}))
      work.report_to(out, which, time);
    if (fatal_)
      std::rethrow_exception(fatal_);
    return activity::busy;
  }

private:
  struct outcome {
    interpreter work;
    ticket which;
    duration time;
  };

  void serve(const std::function<void()>& prepare) try {
    if (prepare)
      prepare();
    for (;;) {
      spin_for_work();
      std::unique_lock lock{mutex_};
      queued_.wait(lock, [&] { return closed_ || !queue_.empty(); });
      if (closed_)
        return;
      const auto items = std::move(queue_.front());
      queue_.pop_front();
      has_work_ = !queue_.empty();
      lock.unlock();
      auto result = carry_out(items);
      lock.lock();
      over_.push_back(std::move(result));
      announce();
    }
  } catch (...) {
    const std::scoped_lock lock{mutex_};
    fatal_ = std::current_exception();
    announce();
  }

  /// Being woken takes as long as all the rest of an actor's empty call.
  void spin_for_work() const {
    using std::chrono::steady_clock;
    const auto end = std::max(steady_clock::now() + link_.idle_spin(),
                              link_.shared().call_due.load() + poll_after_due);
    while (!has_work_.load() && steady_clock::now() < end)
      std::this_thread::yield();
  }

  outcome carry_out(const std::vector<bound_item>& items) {
    using std::chrono::steady_clock;
    interpreter work{modules_, bench_, {}};
    const auto start = steady_clock::now();
    work.execute_all(items, link_.shared().gates);
    const auto& head = items.front().item;
    return {std::move(work), head.ticket, head.timed ? steady_clock::now() - start : duration{}};
  }

  void announce() {
    if (!news_.exchange(true))
      link_.bell().ring();
  }

  modules& modules_;
  port& link_;
  cpu_bench bench_;
  std::atomic<bool> news_{false};
  std::atomic<bool> has_work_{false};

  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<std::vector<bound_item>> queue_;
  std::vector<outcome> over_;
  std::exception_ptr fatal_;
  bool closed_ = false;
  std::thread thread_;
};

} // namespace

std::unique_ptr<processor> make_thread_processor(modules& code, port& link,
                                                 std::function<void()> prepare) {
  return std::make_unique<thread_processor>(code, link, std::move(prepare));
}

} // namespace regroup::runtime
