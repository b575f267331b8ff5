#include "runtime/host/gloo_engine.hpp"

#include "runtime/host/gloo_collectives.hpp"
#include "runtime/host/gloo_communicator.hpp"

#include <deque>
#include <optional>
#include <thread>

namespace regroup::runtime {
namespace {

/// Each communicator has a thread, which opens it, runs its collectives and closes it. Gloo needs
/// no order between communicators, so a team never waits for another.
class gloo_engine final : public engine {
public:
  gloo_engine(const doorbell& bell, duration connect_limit)
      : bell_{bell}, connect_limit_{connect_limit} {}

  void connect(const runtime::connect& what) override {
    const auto comm = std::make_shared<session>(what);
    sessions_[what.comm] = comm;
    std::thread{[this, comm] { serve(*comm); }}.detach();
  }

  void rendezvous(comm_id comm, byte_view data) override { sessions_.at(comm)->gloo.learn(data); }

  void run(std::span<const bound_step> steps) override {
    auto& comm = *sessions_.at(steps.front().step.comm);
    const std::scoped_lock lock{mutex_};
    for (auto first = steps.begin(), next = first; next != steps.end();) {
      if (next++->step.last)
        comm.queue.emplace_back(std::exchange(first, next), next);
    }
    comm.changed.notify_one();
  }

  void disconnect(comm_id comm) override {
    const auto gone = std::move(sessions_.extract(comm).mapped());
    const std::scoped_lock lock{mutex_};
    gone->disconnected = true;
    gone->gloo.abort();
    gone->changed.notify_one();
    if (!gone->running)
      post(drained{comm});
  }

  activity poll(reporter& out) override {
    const std::scoped_lock lock{mutex_};
    for (const auto& [what, tail] : std::exchange(reports_, {}))
      out.send(what, bytes_of(tail));
    return activity::idle;
  }

private:
  /// `mutex_` guards all but `gloo`.
  struct session {
    explicit session(const runtime::connect& what) : gloo{what} {}

    gloo_communicator gloo;
    std::deque<std::vector<bound_step>> queue;
    /// Only while this is set can the session touch an arena.
    bool running = false;
    bool disconnected = false;
    std::condition_variable changed;
  };

  void serve(session& comm) {
    const auto id = comm.gloo.id();
    const auto publish = [&](byte_view data) {
      const std::scoped_lock lock{mutex_};
      post(runtime::rendezvous{id}, text_of(data));
    };
    std::shared_ptr<gloo::Context> context; // closed last, without the lock: that takes a while
    try {
      context = comm.gloo.open(publish, connect_limit_);
      report last = connected{id};
      while (const auto steps = next_ticket(comm, last)) {
        const auto start = std::chrono::steady_clock::now();
        for (const auto& work : *steps)
          run_collective(context, work);
        const auto& head = steps->front().step;
        const auto time = head.timed ? std::chrono::steady_clock::now() - start : duration{};
        last = finished{head.ticket, time};
      }
    } catch (const std::exception& error) {
      next_ticket(comm, comm_failed{id}, error.what());
    }
    context.reset();
    const std::scoped_lock lock{mutex_};
    post(closed{id});
  }

  /// Reports how the last piece of work ended, and waits for the next. Returns nothing once the
  /// communicator is disconnected. After a failure it waits only for that.
  std::optional<std::vector<bound_step>> next_ticket(session& comm, const report& last,
                                                     std::string_view tail = {}) {
    std::unique_lock lock{mutex_};
    if (!comm.disconnected)
      post(last, tail);
    else if (comm.running)
      post(drained{comm.gloo.id()});
    comm.running = false;
    const bool failed = std::holds_alternative<comm_failed>(last);
    comm.changed.wait(lock, [&] { return comm.disconnected || (!failed && !comm.queue.empty()); });
    if (comm.disconnected)
      return std::nullopt;
    comm.running = true;
    auto steps = std::move(comm.queue.front());
    comm.queue.pop_front();
    return steps;
  }

  /// Needs `mutex_`.
  void post(const report& what, std::string_view tail = {}) {
    reports_.emplace_back(what, tail);
    if (reports_.size() == 1)
      bell_.ring();
  }

  const doorbell& bell_;
  duration connect_limit_;
  std::map<comm_id, std::shared_ptr<session>> sessions_;

  std::mutex mutex_;

  std::vector<std::pair<report, std::string>> reports_;
};

} // namespace

std::unique_ptr<engine> make_gloo_engine(const doorbell& bell, duration connect_limit) {
  return std::make_unique<gloo_engine>(bell, connect_limit);
}

} // namespace regroup::runtime
