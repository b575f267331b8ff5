// Instructions on a GPU. The comm thread queues them itself, which is what keeps a launch quick.

#include "runtime/worker/cuda/cuda_processor.hpp"

#include "runtime/worker/cuda/graph_cache.hpp"
#include "runtime/worker/cuda/lone_launcher.hpp"

#include <deque>

namespace regroup::runtime {
namespace {

/// Owns the tickets that have begun in one place, where marks show which are over.
class begun_tickets {
public:
  struct item {
    stream::mark_id mark;
    ticket which;
    interpreter work;
    std::optional<stopwatch> watch{};
  };

  void add(item next) { open_.push_back(std::move(next)); }
  bool empty() const { return open_.empty(); }

  template <class Place>
  activity poll(Place& where, reporter& out) {
    for (; !open_.empty() && where.passed(open_.front().mark); open_.pop_front()) {
      auto& over = open_.front();
      over.work.report_to(out, over.which, time_on(over.watch),
                          std::same_as<Place, resident_kernel>);
    }
    return open_.empty() ? activity::idle : activity::polling;
  }

private:
  std::deque<item> open_;
};

/// Owns one stream, and the tickets that are on it or wait for it.
class gpu_queue {
public:
  gpu_queue(modules& code, gates& shared, graph_cache& graphs, priority urgency)
      : modules_{code}, gates_{shared}, graphs_{graphs}, stream_{urgency} {}

  CUstream stream() const { return stream_.get(); }
  /// Whether a ticket only waits for the comm thread to have looked for news.
  bool pauses() const { return !waiting_.empty() && !waiting_.front().front().item.gated; }

  void run(std::span<const bound_item> items) {
    if (waiting_.empty() && can_begin(items))
      begin(items);
    else
      waiting_.emplace_back(items.begin(), items.end());
  }

  activity poll(reporter& out, bool may_begin) {
    begun_.poll(stream_, out);
    for (; may_begin && !waiting_.empty() && can_begin(waiting_.front()); waiting_.pop_front())
      begin(waiting_.front());
    return begun_.empty() && waiting_.empty() ? activity::idle : activity::polling;
  }

private:
  using clock = std::chrono::steady_clock;

  /// What is on a stream cannot be cancelled, so a ticket with a gate waits until that is empty.
  bool can_begin(std::span<const bound_item> items) {
    if (paused_until_ != time_point{} && clock::now() < paused_until_)
      return false;
    paused_until_ = {};
    return !items.front().item.gated || begun_.empty();
  }

  void begin(std::span<const bound_item> items) {
    using namespace std::chrono_literals;
    const auto& head = items.front().item;
    const auto start = clock::now();
    interpreter work{modules_, bench_, {stream_.get(), &stream_}, &graphs_};
    auto watch = head.timed ? std::optional<stopwatch>{stream_} : std::nullopt;
    if (const auto& code = items.front().code;
        begun_.empty() && items.size() == 1 && code.code == opcode::kernel)
      stream_.divert([this, module = code.module](const kernel_call& call) {
        return lone_.launch(module, call, stream_.get());
      });
    work.execute_all(items, gates_);
    stream_.divert({});
    if (watch)
      watch->stop();
    begun_.add({stream_.mark(), head.ticket, std::move(work), std::move(watch)});
    // Tasks hold up the comm thread, which must report what is over and take what is more urgent.
    const auto end = clock::now();
    if (held_up_ += end - start; held_up_ > 1ms) {
      held_up_ = {};
      paused_until_ = end + 10us;
    }
  }

  modules& modules_;
  gates& gates_;
  graph_cache& graphs_;
  lone_launcher lone_;
  runtime::stream stream_;
  launcher bench_{stream_};
  std::deque<std::vector<bound_item>> waiting_;
  begun_tickets begun_;
  duration held_up_{};
  time_point paused_until_{};
};

bool is_small_built_in(const bound_item& work) {
  return work.code.code < opcode::transfer && resident_kernel::fits(work.operands.back().count);
}

/// Owns the queues on which instructions run.
class cuda_processor final : public processor {
public:
  cuda_processor(port& link, modules& code, std::shared_ptr<resident_kernel> resident)
      : modules_{code}, gates_{link.shared().gates}, resident_{std::move(resident)},
        loading_{make_thread_processor(code, link,
                                       [device = link.setup().device] { enter_context(device); })} {
  }

  void run(std::span<const bound_item> items) override {
    const auto& [head, code] = std::tie(items.front().item, items.front().code);
    if (code.code == opcode::prepare && items.front().stored)
      unprepared_[static_cast<std::uint32_t>(code.module)] = items.front().stored;
    // The loading thread could otherwise unload kernels while this one makes a graph of them.
    if (code.code == opcode::unload && code.module != 0)
      unprepared_.clear();
    if (head.queue == queue_id::loading) {
      loading_->run(items);
    } else if (head.may_reside && !head.timed && items.size() <= resident_kernel::most_orders &&
               std::ranges::all_of(items, is_small_built_in) && resident_->invites()) {
      interpreter work{modules_, *resident_, {}};
      work.execute_all(items, gates_);
      residing_.add({resident_->mark(), head.ticket, std::move(work)});
    } else {
      on_gpu(head.queue).run(items);
    }
  }

  activity poll(reporter& out) override {
    filtering_reporter watcher{out, [this](const report& what) {
                                 prepare_after(what);
                                 return true;
                               }};
    const auto state = std::max({residing_.poll(*resident_, out), high_.poll(out, true),
                                 normal_.poll(out, !high_.pauses()), loading_->poll(watcher)});
    graphs_.sweep();
    return state;
  }

  void* stream(queue_id queue) override { return on_gpu(queue).stream(); }

private:
  gpu_queue& on_gpu(queue_id queue) { return queue == queue_id::high ? high_ : normal_; }

  /// Once a `prepare` has passed the loading queue, the sequence's kernels have been loaded.
  void prepare_after(const report& what) {
    const auto* done = std::get_if<finished>(&what);
    if (done == nullptr || done->ticket.attempt != 0)
      return;
    if (const auto due = unprepared_.extract(done->ticket.entry)) {
      for (const auto& [number, part] : due.mapped()->parts()) {
        if (!part->communicates())
          graphs_.prepare(part);
      }
    }
  }

  modules& modules_;
  gates& gates_;
  std::shared_ptr<resident_kernel> resident_;
  begun_tickets residing_;
  graph_cache::recorder recorder_;
  graph_cache graphs_{modules_, recorder_};
  std::map<std::uint32_t, std::shared_ptr<stored_sequence>> unprepared_;
  gpu_queue normal_{modules_, gates_, graphs_, priority::normal};
  gpu_queue high_{modules_, gates_, graphs_, priority::high};
  std::unique_ptr<processor> loading_;
};

} // namespace

std::unique_ptr<processor> make_cuda_processor(port& link, modules& code,
                                               std::shared_ptr<resident_kernel> resident) {
  return std::make_unique<cuda_processor>(link, code, std::move(resident));
}

} // namespace regroup::runtime
