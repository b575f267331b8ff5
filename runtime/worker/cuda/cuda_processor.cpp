// Instructions on a GPU. The comm thread queues them itself, which is what keeps a launch quick.

#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/launcher.hpp"

#include <deque>

namespace regroup::runtime {
namespace {

/// Owns one stream, and the tickets that are open on it.
class gpu_queue {
public:
  gpu_queue(modules& code, priority urgency) : modules_{code}, stream_{urgency} {}

  CUstream stream() const { return stream_.get(); }

  void run(std::span<const bound_item> items) {
    const auto& head = items.front().item;
    interpreter work{modules_, bench_, {stream_.get()}};
    auto watch = head.timed ? std::optional<stopwatch>{stream_} : std::nullopt;
    for (const auto& next : items)
      work.execute(next);
    if (watch)
      watch->stop();
    open_.push_back({stream_.mark(), head.ticket, std::move(work), std::move(watch)});
  }

  activity poll(reporter& out) {
    for (; !open_.empty() && stream_.passed(open_.front().mark); open_.pop_front()) {
      const auto& over = open_.front();
      over.work.report_to(out, over.which, time_on(over.watch));
    }
    return open_.empty() ? activity::idle : activity::polling;
  }

private:
  struct open_ticket {
    stream::mark_id mark;
    ticket which;
    interpreter work;
    std::optional<stopwatch> watch;
  };

  modules& modules_;
  runtime::stream stream_;
  launcher bench_{stream_};
  std::deque<open_ticket> open_;
};

/// Owns the queues on which instructions run.
class cuda_processor final : public processor {
public:
  cuda_processor(port& link, modules& code)
      : normal_{code, priority::normal}, high_{code, priority::high},
        loading_{make_thread_processor(code, link.bell(),
                                       [device = link.setup().device] { enter_context(device); })} {
  }

  void run(std::span<const bound_item> items) override {
    const auto queue = items.front().item.queue;
    queue == queue_id::loading ? loading_->run(items) : on_gpu(queue).run(items);
  }

  activity poll(reporter& out) override {
    return std::max({high_.poll(out), normal_.poll(out), loading_->poll(out)});
  }

  void* stream(queue_id queue) override { return on_gpu(queue).stream(); }

private:
  gpu_queue& on_gpu(queue_id queue) { return queue == queue_id::high ? high_ : normal_; }

  gpu_queue normal_;
  gpu_queue high_;
  std::unique_ptr<processor> loading_;
};

} // namespace

std::unique_ptr<processor> start_cuda_processor(port& link, modules& code) {
  return std::make_unique<cuda_processor>(link, code);
}

} // namespace regroup::runtime
