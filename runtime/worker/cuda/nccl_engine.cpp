#include "runtime/worker/cuda/nccl_engine.hpp"

#include "runtime/base/ensure.hpp"
#include "runtime/worker/cuda/graph_cache.hpp"
#include "runtime/worker/cuda/nccl_collectives.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <optional>
#include <thread>

namespace regroup::runtime {
namespace {

using comm_state = nccl_communicator::state;

/// Owns a worker's NCCL communicators, and the batches that are in flight on them.
class nccl_engine final : public engine {
public:
  nccl_engine(CUcontext context, const doorbell& bell, modules& code, bool in_service)
      : context_{context}, bell_{bell}, modules_{code}, in_service_{in_service} {
    nccl();
  }

  nccl_engine(const nccl_engine&) = delete;
  nccl_engine& operator=(const nccl_engine&) = delete;

  /// The sessions wait for their aborts, and then the stream for what those have left on it.
  ~nccl_engine() override {
    for (auto& [id, open] : sessions_) {
      if (open.at < phase::aborted)
        abort(open);
    }
  }

  void connect(const runtime::connect& what) override {
    sessions_.try_emplace(what.comm, what, modules_, recorder_);
  }

  void rendezvous(comm_id comm, byte_view data) override {
    ncclUniqueId id{};
    ensure(data.size() == sizeof id, "NCCL's rendezvous is one id");
    std::memcpy(&id, data.data(), sizeof id);
    sessions_.at(comm).comm.join(id);
  }

  void run(std::span<const bound_item> items) override {
    auto* owner = &sessions_.at(items.front().item.comm);
    auto* latest = launching_ ? &*launching_ : nullptr;
    latest = queue_.empty() ? latest : &queue_.back();
    if (latest == nullptr || latest->owner != owner || latest->whole)
      latest = &queue_.emplace_back(batch{owner});
    latest->items.insert(latest->items.end(), items.begin(), items.end());
    latest->whole = items.back().item.last;
  }

  void disconnect(comm_id comm) override {
    auto& gone = sessions_.at(comm);
    std::erase_if(queue_, [&](const batch& queued) { return queued.owner == &gone; });
    // An abort in the middle of a launch cannot be told from a launch that is still to come until
    // NCCL returns, so a launch that is already over is noticed first.
    if (launching_ && launching_->owner == &gone)
      launching_->cut_short();
    finish_launch();
    abort(gone);
  }

  activity poll(reporter& out) override {
    launch(out);
    collect(out);
    bool waiting = !queue_.empty();
    for (auto it = sessions_.begin(); it != sessions_.end();) {
      auto& [id, current] = *it;
      if (current.at == phase::aborted && current.on_stream == 0) {
        current.at = phase::drained;
        out.send(drained{id});
      }
      if (current.at == phase::drained && current.comm.abort_returned()) {
        out.send(closed{id});
        it = sessions_.erase(it);
        continue;
      }
      watch(current, out);
      current.graphs.sweep();
      waiting |= current.at == phase::connecting || current.on_stream != 0;
      ++it;
    }
    return waiting ? activity::polling : activity::idle;
  }

  void* stream() override { return stream_.get(); }

private:
  enum class phase : std::uint8_t { fresh, connecting, connected, failed, aborted, drained };

  struct session {
    session(const runtime::connect& what, modules& code, graph_cache::recorder& recorder)
        : comm{what}, graphs{code, recorder} {}

    nccl_communicator comm;
    graph_cache graphs;
    phase at = phase::fresh;
    /// Batches that are being launched, or have been and have not left the stream.
    int on_stream = 0;
  };

  /// One group of collectives, or the items of one program.
  struct batch {
    session* owner;
    std::vector<bound_item> items{};
    /// No more items are to come.
    bool whole = false;
    /// The first item that has not been launched.
    std::size_t next = 0;
    std::optional<interpreter> program{};
    std::optional<stopwatch> watch{};
    runtime::stream::mark_id mark = 0;
    bool is_cut_short = false;

    void cut_short() {
      whole = true;
      next = items.size();
      is_cut_short = true;
    }

    bool has_more() const {
      return next != items.size() || (program && program->in_sequence() && !is_cut_short);
    }
  };

  /// What a process leaks ends with it, and what a thread leaks stays in the service.
  void abort(session& gone) const {
    const bool connecting = std::exchange(gone.at, phase::aborted) == phase::connecting;
    gone.comm.abort(context_, bell_, std::chrono::seconds{in_service_ && connecting ? 2 : 0},
                    [&] { gone.graphs.clear(); });
  }

  /// Drives set-up, and reports a communicator's failure once.
  void watch(session& current, reporter& out) const {
    auto& comm = current.comm;
    if (current.at == phase::fresh) {
      current.at = phase::connecting;
      if (comm.member() == 0) {
        const auto id = comm.create_id();
        if (comm.problem().empty())
          out.send(runtime::rendezvous{comm.id()}, std::as_bytes(std::span{&id, 1}));
        comm.join(id);
      }
    }
    if (current.at != phase::connecting && current.at != phase::connected)
      return;
    const auto state = comm.poll();
    if (state == comm_state::failed) {
      stream_.check_context(); // if that is the cause, no new communicator would help
      current.at = phase::failed;
      out.send(comm_failed{comm.id(), comm.lacks()}, bytes_of(comm.problem()));
    } else if (state == comm_state::ok && current.at == phase::connecting) {
      current.at = phase::connected;
      out.send(connected{comm.id()});
    }
  }

  void launch(reporter& out) {
    while (launch_program(out), finish_launch() && !queue_.empty()) {
      auto next = std::move(queue_.front());
      queue_.pop_front();
      if (next.owner->at != phase::connected || !next.owner->comm.problem().empty())
        continue;
      auto& comm = next.owner->comm;
      ++next.owner->on_stream;
      if (std::ranges::any_of(next.items, [](const bound_item& work) { return work.item.timed; }))
        next.watch.emplace(stream_);
      if (next.items.front().item.in_order) {
        next.program.emplace(modules_, kernels_, surroundings_of(comm), &next.owner->graphs);
      } else {
        launch_collectives(comm, next.items, stream_.get(), kernels_);
        next.next = next.items.size();
      }
      launching_ = std::move(next);
    }
  }

  surroundings surroundings_of(nccl_communicator& comm) {
    surroundings made{stream_.get(), &stream_, comm.get(),
                      [&comm](int result) { return comm.await(result); }};
    if (comm.members() > 1)
      made.exchange = [this, &comm](const bound_item& work, void* queue) {
        launch_collectives(comm, {&work, 1}, static_cast<CUstream>(queue), kernels_);
      };
    return made;
  }

  /// Goes on with the program in hand for as long as NCCL is done with the stream.
  void launch_program(reporter& out) {
    if (!launching_ || !launching_->program)
      return;
    auto& current = *launching_;
    auto& program = *launching_->program;
    auto* owner = current.owner;
    while (current.has_more() && owner->comm.poll() == comm_state::ok) {
      program.in_sequence() ? program.go_on() : program.execute(current.items[current.next++]);
      if (!program.failed())
        continue;
      current.cut_short();
      stream_.check_context();
      // A task that met a broken communicator is not at fault, and `watch` reports that.
      if (owner->comm.poll() == comm_state::failed && !owner->comm.misused())
        return;
      owner->at = phase::failed;
      program.report_to(out, current.items.front().item.ticket);
    }
  }

  /// Marks the stream behind the launch in progress once NCCL is done with it. Returns whether the
  /// stream is free for another.
  bool finish_launch() {
    if (!launching_)
      return true;
    if (!launching_->whole || launching_->has_more())
      return false;
    auto& owner = *launching_->owner;
    // A broken connection shows as an error while NCCL's launching thread may still be at work.
    if (owner.at == phase::aborted ? !owner.comm.abort_returned()
                                   : owner.comm.poll() != comm_state::ok)
      return false;
    if (launching_->watch)
      launching_->watch->stop();
    launching_->mark = stream_.mark();
    launched_.push_back(std::move(*launching_));
    launching_.reset();
    return true;
  }

  /// An aborted kernel leaves the stream as if it had succeeded, so passing a mark is not enough.
  void collect(reporter& out) {
    for (; !launched_.empty() && stream_.passed(launched_.front().mark); launched_.pop_front()) {
      auto& over = launched_.front();
      --over.owner->on_stream;
      // What was launched before a work item failed is cut off with it.
      if (over.owner->at != phase::connected || over.owner->comm.poll() == comm_state::failed)
        continue;
      const auto time = time_on(over.watch);
      for (const auto& work : over.items) {
        if (work.item.last && over.program)
          over.program->report_to(out, work.item.ticket, time);
        else if (work.item.last)
          out.send(finished{work.item.ticket, work.item.timed ? time : duration{}});
      }
    }
  }

  CUcontext context_;
  const doorbell& bell_;
  modules& modules_;
  bool in_service_;
  runtime::stream stream_{priority::high};
  launcher kernels_{stream_};
  graph_cache::recorder recorder_;
  std::map<comm_id, session> sessions_;
  std::deque<batch> queue_;
  std::optional<batch> launching_;
  std::deque<batch> launched_;
};

} // namespace

std::unique_ptr<engine> make_nccl_engine(CUcontext context, const doorbell& bell, modules& code,
                                         bool in_service) {
  return std::make_unique<nccl_engine>(context, bell, code, in_service);
}

void warm_nccl(CUcontext context, const doorbell& bell) {
  // A spare is a process, and does not wait for the abort.
  static nccl_communicator alone{{.members = 1}};
  alone.join(alone.create_id());
  while (alone.poll() == comm_state::in_progress)
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  if (!alone.problem().empty())
    throw std::runtime_error{alone.problem()};
  alone.abort(context, bell, {}, [] {});
}

} // namespace regroup::runtime
