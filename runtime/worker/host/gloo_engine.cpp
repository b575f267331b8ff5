#include "runtime/worker/host/gloo_engine.hpp"

#include "runtime/base/ensure.hpp"
#include "runtime/base/side_thread.hpp"
#include "runtime/worker/host/gloo_collectives.hpp"
#include "runtime/worker/host/gloo_communicator.hpp"

#include <fmt/core.h>

#include <deque>
#include <optional>

namespace regroup::runtime {
namespace {

/// The switchboard's mutex guards all but `gloo` and `thread`.
struct session {
  explicit session(const runtime::connect& what) : gloo{what} {}

  gloo_communicator gloo;
  std::deque<std::vector<bound_item>> queue;
  /// Only while this is set can the session touch an arena.
  bool running = false;
  bool disconnected = false;
  std::condition_variable changed;
  std::thread thread;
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
    try {
      const auto& context = comm.gloo.open(device, address, publish, connect_limit);
      report last = connected{id};
      while (const auto items = next_ticket(comm, last)) {
        const auto start = std::chrono::steady_clock::now();
        for (const auto& work : *items)
          run_collective(context, work);
        const auto& head = items->front().item;
        const auto time = head.timed ? std::chrono::steady_clock::now() - start : duration{};
        last = finished{head.ticket, time};
      }
    } catch (const out_of_ports& error) {
      next_ticket(comm, comm_failed{id, shortage::system_limit}, error.what());
    } catch (const std::exception& error) {
      next_ticket(comm, comm_failed{id}, error.what());
    }
    comm.gloo.close();
    const std::scoped_lock lock{mutex};
    post(closed{id});
  }

  /// Reports how the last piece of work ended, and waits for the next. Returns nothing once the
  /// communicator is disconnected. After a failure it waits only for that.
  std::optional<std::vector<bound_item>> next_ticket(session& comm, const report& last,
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
    auto items = std::move(comm.queue.front());
    comm.queue.pop_front();
    return items;
  }

  /// Needs `mutex`.
  void post(const report& what, std::string_view tail = {}) {
    reports.emplace_back(what, tail);
    if (reports.size() == 1)
      bell.ring();
  }

  const doorbell& bell;
  gloo_device device;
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
    for (const auto& [id, comm] : sessions_)
      disconnect(id);
    for (auto& [id, comm] : sessions_)
      comm.thread.join();
  }

  /// If there is no descriptor or thread for it, the communicator fails and has no session.
  void connect(const runtime::connect& what) override {
    ensure(!sessions_.contains(what.comm), "a communicator is connected once");
    std::string_view lacking = "descriptor";
    try {
      auto& comm = sessions_.try_emplace(what.comm, what).first->second;
      lacking = "thread";
      comm.thread = start_quietly("regroup-gloo",
                                  [this, &comm] { board_.serve(comm, connect_limit_, address_); });
    } catch (const std::system_error& error) {
      sessions_.erase(what.comm);
      const std::scoped_lock lock{board_.mutex};
      board_.post(comm_failed{what.comm},
                  fmt::format("no {} can be made: {}", lacking, error.what()));
    }
  }

  void rendezvous(comm_id comm, byte_view data) override {
    if (const auto found = sessions_.find(comm); found != sessions_.end())
      found->second.gloo.learn(data);
  }

  void run(std::span<const bound_item> items) override {
    auto& comm = sessions_.at(items.front().item.comm);
    const std::scoped_lock lock{board_.mutex};
    for (auto first = items.begin(), next = first; next != items.end();) {
      if (next++->item.last)
        comm.queue.emplace_back(std::exchange(first, next), next);
    }
    comm.changed.notify_one();
  }

  void disconnect(comm_id comm) override {
    const std::scoped_lock lock{board_.mutex};
    const auto found = sessions_.find(comm);
    if (found == sessions_.end()) {
      board_.post(drained{comm});
      board_.post(closed{comm});
      return;
    }
    auto& gone = found->second;
    gone.disconnected = true;
    gone.gloo.abort();
    gone.changed.notify_one();
    if (!gone.running)
      board_.post(drained{comm});
  }

  activity poll(reporter& out) override {
    std::unique_lock lock{board_.mutex};
    const auto reports = std::exchange(board_.reports, {});
    lock.unlock();
    for (const auto& [what, tail] : reports) {
      // To post this is the last thing that a session's thread does.
      if (const auto* last = std::get_if<closed>(&what)) {
        if (const auto ended = sessions_.extract(last->comm))
          ended.mapped().thread.join();
      }
      out.send(what, bytes_of(tail));
    }
    return activity::idle;
  }

private:
  duration connect_limit_;
  std::string address_;
  switchboard board_;
  /// Each stays until it has been reported as closed.
  std::map<comm_id, session> sessions_;
};

} // namespace

std::unique_ptr<engine> make_gloo_engine(const doorbell& bell, duration connect_limit,
                                         std::string address) {
  return std::make_unique<gloo_engine>(bell, connect_limit,
                                       address.empty() ? "127.0.0.1" : std::move(address));
}

} // namespace regroup::runtime
