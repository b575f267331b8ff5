#include "runtime/host/gloo_engine.hpp"

#include "runtime/host/gloo_collectives.hpp"
#include "runtime/host/gloo_communicator.hpp"

#include <deque>
#include <optional>
#include <thread>

namespace regroup::runtime {
namespace {

class gloo_engine final : public engine {
public:
  gloo_engine(const doorbell& bell, duration connect_limit)
      : bell_{bell}, connect_limit_{connect_limit} {
    std::thread{[this] { run_queue(); }}.detach();
  }

  void connect(const runtime::connect& what) override {
    const auto comm = std::make_shared<session>(what);
    sessions_[what.comm] = comm;
    std::thread{[this, comm] { keep(*comm); }}.detach();
  }

  void rendezvous(comm_id comm, byte_view data) override { sessions_.at(comm)->gloo.learn(data); }

  void run(std::span<const task> tasks) override {
    const std::scoped_lock lock{mutex_};
    queue_.push_back({sessions_.at(tasks.front().step.comm), {tasks.begin(), tasks.end()}});
    work_queued_.notify_one();
  }

  void disconnect(comm_id comm) override {
    const auto gone = std::move(sessions_.extract(comm).mapped());
    const std::scoped_lock lock{mutex_};
    gone->disconnected = true;
    gone->gloo.abort();
    std::erase_if(queue_, [&](const batch& queued) { return queued.comm == gone; });
    if (!gone->running)
      drain(*gone);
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
    std::shared_ptr<gloo::Context> context;
    bool running = false;
    bool failed = false;
    bool disconnected = false;
    std::condition_variable drained;
  };

  struct batch {
    std::shared_ptr<session> comm;
    std::vector<task> tasks;
  };

  /// Opens a context and, when it has drained, closes it. Either can take long, and neither
  /// touches an arena.
  void keep(session& comm) {
    const auto publish = [&](byte_view data) {
      const std::scoped_lock lock{mutex_};
      post(runtime::rendezvous{comm.gloo.id()}, text_of(data));
    };
    std::shared_ptr<gloo::Context> context;
    try {
      context = comm.gloo.open(publish, connect_limit_);
    } catch (const std::exception& error) {
      const std::scoped_lock lock{mutex_};
      post(comm_failed{comm.gloo.id()}, error.what());
      return;
    }
    std::unique_lock lock{mutex_};
    comm.context = context;
    post(connected{comm.gloo.id()});
    comm.drained.wait(lock, [&] { return comm.disconnected && !comm.running; });
    comm.context.reset();
  }

  [[noreturn]] void run_queue() {
    std::unique_lock lock{mutex_};
    for (;;) {
      work_queued_.wait(lock, [&] { return !queue_.empty(); });
      const auto next = std::move(queue_.front());
      queue_.pop_front();
      auto& comm = *next.comm;
      if (comm.failed)
        continue;
      comm.running = true;
      lock.unlock();
      std::optional<std::string> problem;
      try {
        for (const auto& work : next.tasks)
          run_collective(comm.context, work);
      } catch (const std::exception& error) {
        problem = error.what();
      }
      lock.lock();
      comm.running = false;
      comm.failed = problem.has_value();
      if (comm.disconnected)
        drain(comm);
      else if (problem)
        post(comm_failed{comm.gloo.id()}, *problem);
      else
        post(finished{next.tasks.front().step.ticket});
    }
  }

  // These two need `mutex_`.

  void drain(session& comm) {
    post(drained{comm.gloo.id()});
    comm.drained.notify_one();
  }

  void post(const report& what, std::string_view tail = {}) {
    reports_.emplace_back(what, tail);
    if (reports_.size() == 1)
      bell_.ring();
  }

  const doorbell& bell_;
  duration connect_limit_;
  std::map<comm_id, std::shared_ptr<session>> sessions_;

  std::mutex mutex_;
  std::condition_variable work_queued_;
  std::deque<batch> queue_;
  std::vector<std::pair<report, std::string>> reports_;
};

} // namespace

std::unique_ptr<engine> make_gloo_engine(const doorbell& bell, duration connect_limit) {
  return std::make_unique<gloo_engine>(bell, connect_limit);
}

} // namespace regroup::runtime
