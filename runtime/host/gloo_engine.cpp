#include "runtime/host/gloo_engine.hpp"

#include "runtime/host/gloo_collectives.hpp"
#include "runtime/host/gloo_communicator.hpp"

#include <deque>
#include <future>
#include <list>
#include <optional>

namespace regroup::runtime {
namespace {

/// The switchboard's mutex guards all but `gloo`.
struct session {
  explicit session(const runtime::connect& what) : gloo{what} {}

  gloo_communicator gloo;
  std::deque<std::vector<bound_step>> queue;
  /// Only while this is set can the session touch an arena.
  bool running = false;
  bool disconnected = false;
  std::condition_variable changed;
};

/// What the sessions' threads share with the engine.
struct switchboard {
  explicit switchboard(const doorbell& to_ring) : bell{to_ring} {}

  void serve(session& comm, duration connect_limit, const std::string& address) {
    const auto id = comm.gloo.id();
    const auto publish = [&](byte_view data) {
      const std::scoped_lock lock{mutex};
      post(runtime::rendezvous{id}, text_of(data));
    };
    std::shared_ptr<gloo::Context> context; // closed last, without the lock: that takes a while
    try {
      context = comm.gloo.open(address, publish, connect_limit);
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
    const std::scoped_lock lock{mutex};
    post(closed{id});
  }

  /// Reports how the last piece of work ended, and waits for the next. Returns nothing once the
  /// communicator is disconnected. After a failure it waits only for that.
  std::optional<std::vector<bound_step>> next_ticket(session& comm, const report& last,
                                                     std::string_view tail = {}) {
    std::unique_lock lock{mutex};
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

  /// Needs `mutex`.
  void post(const report& what, std::string_view tail = {}) {
    reports.emplace_back(what, tail);
    if (reports.size() == 1)
      bell.ring();
  }

  const doorbell& bell;
  std::mutex mutex;
  std::vector<std::pair<report, std::string>> reports;
};

/// Each communicator has a thread, which opens it, runs its collectives and closes it. Gloo needs
/// no order between communicators, so a team never waits for another.
class gloo_engine final : public engine {
public:
  gloo_engine(const doorbell& bell, duration connect_limit, std::string address)
      : connect_limit_{connect_limit}, address_{std::move(address)}, board_{bell} {}

  gloo_engine(const gloo_engine&) = delete;
  gloo_engine& operator=(const gloo_engine&) = delete;

  ~gloo_engine() override {
    while (!sessions_.empty())
      disconnect(sessions_.begin()->first);
  }

  void connect(const runtime::connect& what) override {
    const auto comm = std::make_shared<session>(what);
    sessions_[what.comm] = comm;
    threads_.remove_if([](const auto& thread) {
      return thread.wait_for(duration::zero()) == std::future_status::ready;
    });
    threads_.push_back(std::async(std::launch::async,
                                  [this, comm] { board_.serve(*comm, connect_limit_, address_); }));
  }

  void rendezvous(comm_id comm, byte_view data) override { sessions_.at(comm)->gloo.learn(data); }

  void run(std::span<const bound_step> steps) override {
    auto& comm = *sessions_.at(steps.front().step.comm);
    const std::scoped_lock lock{board_.mutex};
    for (auto first = steps.begin(), next = first; next != steps.end();) {
      if (next++->step.last)
        comm.queue.emplace_back(std::exchange(first, next), next);
    }
    comm.changed.notify_one();
  }

  void disconnect(comm_id comm) override {
    const auto gone = std::move(sessions_.extract(comm).mapped());
    const std::scoped_lock lock{board_.mutex};
    gone->disconnected = true;
    gone->gloo.abort();
    gone->changed.notify_one();
    if (!gone->running)
      board_.post(drained{comm});
  }

  activity poll(reporter& out) override {
    const std::scoped_lock lock{board_.mutex};
    for (const auto& [what, tail] : std::exchange(board_.reports, {}))
      out.send(what, bytes_of(tail));
    return activity::idle;
  }

private:
  duration connect_limit_;
  std::string address_;
  switchboard board_;
  std::map<comm_id, std::shared_ptr<session>> sessions_;
  /// Destroying one joins its thread, so nothing outlives the engine.
  std::list<std::future<void>> threads_;
};

} // namespace

std::unique_ptr<engine> make_gloo_engine(const doorbell& bell, duration connect_limit,
                                         std::string address) {
  return std::make_unique<gloo_engine>(bell, connect_limit,
                                       address.empty() ? "127.0.0.1" : std::move(address));
}

} // namespace regroup::runtime
