#pragma once

#include "runtime/ledger/ledger.hpp"
#include "tests/simulator/worker.hpp"

#include <functional>
#include <list>

namespace regroup::sim {

/// The production ledger with simulated workers, their supervision and a virtual clock.
class cluster final : private runtime::command_sink {
public:
  cluster(const config& settings, hardware& shared, runtime::reply_sink& replies);

  /// Calls `give` with the ledger, for one input, and then checks the ledger's invariants. There is
  /// no other way to change the ledger.
  template <class F>
  void input(F give) {
    give(ledger_);
    ledger_.check_invariants();
  }

  const runtime::ledger& ledger() const { return ledger_; }
  time_point now() const { return now_; }
  bool down(rank_id rank) const { return ledger_.rank(rank).down(); }
  /// Counts the losses of the rank's memory.
  std::uint64_t incarnation_of(rank_id rank) {
    return nodes_.empty() ? 0 : node_of(rank)->incarnation;
  }

  /// Lets one worker or supervisor make a move. Returns whether any could.
  bool move();

  /// Wakes the ledger exactly when it has asked to be, and no more often.
  void pass(duration time);

  /// A kill, a freeze, a communicator's error, a rank that goes down or comes back, an echo of an
  /// old report, or a node that is cut off, reached again or lost.
  void strike();
  void kill_worker(rank_id rank) { current(rank)->dead = true; }
  void take_down(rank_id rank);
  /// Kills the rank's standby worker, and returns whether it had one.
  bool kill_standby(rank_id rank);

  /// Fails a communicator of the rank's worker, and with `for_good` all its later ones too.
  void fail_communicators(rank_id rank, bool for_good);

  /// No fault comes from now on, and time passes only when nothing can move. So the watchdog has no
  /// reason to kill a worker that is not frozen.
  void calm_down();
  void thaw();

  /// The cause that workers give when they refuse an arena.
  static std::string_view lack_of(runtime::memory_kind kind) {
    return kind == runtime::memory_kind::host ? "there is no host memory"
                                              : "there is no device memory";
  }

  /// Told the tag of each piece of work that is sent.
  std::function<void(std::uint64_t)> on_sent;
  /// Told the tag of a request whose arena the ledger has just heard is refused for good.
  std::function<void(std::uint64_t)> on_hopeless;
  /// Told of each rank whose memory is lost.
  std::function<void(rank_id)> on_wiped;
  /// Commands and reports, and a hash of them.
  std::uint64_t messages = 0;
  std::uint64_t trace = 0;
  /// Workers that the ledger has replaced because their communicators kept failing.
  int replaced = 0;
  bool under_mps = false;
  bool keeps_standby = false;
  /// While this is set, a dead worker neither exits nor writes.
  bool holds_the_dead = false;
  /// Communicators that current workers have been told to connect.
  int connects = 0;
  /// Ranks that have no spare.
  std::set<rank_id> without_spare;
  /// Workers have been told to map these read-only.
  std::set<runtime::arena_id> sealed;

private:
  struct node {
    std::vector<rank_id> ranks;
    std::uint64_t incarnation = 0;
    /// Its workers go on with what they have taken, and nothing passes either way.
    bool cut_off = false;
  };

  struct echo {
    rank_id rank;
    generation_id generation;
    runtime::report what;
  };

  void send(rank_id rank, const runtime::command& what, runtime::byte_view tail) override;
  void transfer(rank_id rank, const runtime::work_item& what,
                const runtime::payload& data) override;
  void kill(runtime::worker_id whom, runtime::exit_cause why) override;
  void entrust(runtime::worker_id whom, bool user_code) override;
  bool has_gates() const override { return has_gates_; }
  bool close_gate(runtime::worker_id whom, const runtime::ticket& which) override {
    return find(whom)->close_gate(which);
  }
  int spares(rank_id rank) const override {
    return down(rank) || without_spare.contains(rank) ? 0 : 1;
  }

  // These are defined in cluster_standby.cpp.
  void send_to(runtime::worker_id whom, const runtime::command& what,
               runtime::byte_view tail) override;
  void promote(runtime::worker_id whom) override;
  worker* find(runtime::worker_id whom);
  worker* standby_of(rank_id rank);
  bool tend_standby(rank_id rank);

  void strike_node(node& victim);
  void lose(node& victim, bool killed);
  node* node_of(rank_id rank);
  bool reachable(rank_id rank);
  bool can_start(rank_id rank) {
    return current(rank) == nullptr && !down(rank) && reachable(rank);
  }
  bool move(worker& one);
  bool deliver(worker& from);
  bool supervise(worker& one);
  /// Without `next`, the worker is a new one.
  void start_worker(rank_id rank, worker* next = nullptr);
  void lose_rank(rank_id rank);
  void check_alone(rank_id rank);
  void count(std::uint64_t message);
  worker*& current(rank_id rank) { return current_[static_cast<std::size_t>(rank)]; }

  hardware& shared_;
  /// Most strikes are errors of communicators, so that these come several in a row.
  bool bad_network_ = shared_.one_in(10);
  /// Dead workers write late, and exit later.
  bool slow_exits_ = shared_.one_in(2);
  bool has_gates_ = false;
  generation_id last_standby_ = runtime::first_standby;
  /// Empty where all is on one machine.
  std::vector<node> nodes_;
  /// Ranks that have had no worker, and so no arena, since their node was lost.
  std::set<rank_id> bare_;
  std::list<worker> workers_;
  /// Null from when a worker is lost until the next is ready.
  std::vector<worker*> current_;
  std::vector<generation_id> generations_;
  std::vector<echo> echoes_;
  /// Communicators that have failed in an outage for a lack of something.
  std::set<runtime::comm_id> lacking_;
  time_point now_{std::chrono::seconds{1}};
  runtime::ledger ledger_;
};

} // namespace regroup::sim
