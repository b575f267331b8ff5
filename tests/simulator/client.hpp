#pragma once

#include "tests/simulator/cluster.hpp"
#include "tools/chaos/model.hpp"

namespace regroup::sim {

inline void require(bool holds, const chaos::action& what, std::string_view promise) {
  if (!holds)
    throw violation{(what.ranks.empty() ? "a request" : to_string(what)) + ": not so that " +
                    std::string{promise}};
}

/// Sends requests to a simulated world, and holds every reply to the contract.
class client final : private runtime::reply_sink {
public:
  /// Allocates its buffers of `size` words and makes its teams, with no fault.
  client(const config& settings, hardware& shared, std::size_t size);

  cluster& machine() { return cluster_; }

  struct manner {
    /// So long that only a request which makes no progress meets it.
    duration timeout = std::chrono::hours{1000};
    std::string team{};
    bool chained = false;
    /// Of the first mix on the last rank.
    task_kind task = task_kind::sound;
    /// The service does it itself, under a lease.
    bool leased = false;
    /// What goes in one group with it.
    std::vector<chaos::action> others{};
    /// The request is for all ranks, and its steps name the team.
    bool named_by_steps = false;
  };

  void send(chaos::action what, const manner& how);
  void send(chaos::action what) { send(std::move(what), {}); }

  /// Or replaces a buffer, so that the old one's memory is reused, cancels a request, takes a step
  /// towards a barrier, or asks for more than can ever fit.
  void send_random();

  /// Cancels a program that workers have been sent.
  void cancel_in_flight();

  /// Grants or ends one lease. Returns whether there was any.
  bool serve_lease();

  /// Checks the replies that are next in order.
  void check();

  /// Runs until all is answered and over. Time passes only when nothing else can.
  void drain();

  void read_all();

  /// Overwrites all buffers and sends random requests, none of which may fail.
  void demand_success(int requests);

  /// Keeps the communicator of all ranks from connecting for a while, with every worker alive.
  void weather_outage();

  /// Waits for spares that come one rank at a time.
  void await_spares();

  /// Kills a worker that holds a request, and lets it write only when all else is over.
  void outrun_the_dead();

  /// Kills a worker that some open requests do not need.
  void spare_bystanders();

  /// Lets each rank send joins in an order and at a pace of its own. The model is not told, so no
  /// buffer may be read afterwards.
  void cross_joins();

  /// Frees all buffers, after which the ledger must hold nothing.
  void release_all();

private:
  struct request {
    chaos::action what{};
    time_point deadline{};
    bool patient = true;
    bool started = false;
    std::uint64_t chain = 0;
    /// Replies still to come. A join has one for each rank.
    std::size_t owed = 0;
    std::optional<chaos::outcome> reply{};
    std::shared_ptr<words> bytes{};
    /// How many had been sent when it was answered.
    std::size_t answered_at = 0;
    /// It stands for the replacing of a buffer.
    bool renews = false;
    /// The model is not told of it.
    bool unmodelled = false;
    /// The buffer that it renews holds nothing: it was on a node that has been lost.
    bool wipes = false;
    /// The kind of memory that it may be refused for.
    runtime::memory_kind needs = runtime::memory_kind::device;
    task_kind task = task_kind::sound;
    std::vector<chaos::action> others{};
    /// Of a barrier: how many requests had been sent before its last arrival.
    std::optional<std::size_t> follows{};
    /// Of a lease: it has been granted and not ended, and what the service has made of it.
    bool held = false;
    std::optional<chaos::outcome> use{};
    /// It must succeed at its first attempt.
    bool bystander = false;
    /// It is on the team of all ranks, whichever its steps name.
    bool named_by_steps = false;
  };

  struct lease {
    runtime::caller_id caller = 0;
    runtime::lease_offer offer{};
    runtime::lease_outcome outcome = runtime::lease_outcome::written;
    /// That of the rank's memory when it was granted. A lost node stands for a lost GPU here.
    std::uint64_t incarnation = 0;
    /// What the service has left in the range.
    words contents{};
  };

  /// A round of a barrier that is complete, and that the ledger has not been asked about yet.
  struct barrier_round {
    runtime::period_id period = 0;
    std::size_t follows = 0;
  };

  void offer(runtime::caller_id caller, const runtime::lease_offer& what) override;
  void succeed(runtime::caller_id caller, const runtime::success& result) override;
  void fail(runtime::caller_id caller, failure why) override;
  void tell(const event& news) override;
  request& answer(runtime::caller_id caller, chaos::outcome reply);
  void on_sent(std::uint64_t tag);

  runtime::terms open(request made, duration timeout);
  void submit_transfer(const runtime::terms& terms);
  void submit_collective(const runtime::terms& terms, const manner& how);
  void submit_lease(const runtime::terms& terms);
  void maybe_scale(chaos::action& what);
  std::vector<chaos::action> random_group(const chaos::action& first);
  void begin_use(lease& granted);
  void borrow_large();
  void ask_too_much();
  void ask_for_large_arenas();
  void step_to_barrier();
  bool must_wait(const request& barrier, bool for_shrinkable) const;
  void check_barriers() const;
  void submit_program(const runtime::terms& terms, const manner& how);
  void check_loss(runtime::caller_id caller, const failure& why);
  bool was_down(rank_id rank, runtime::caller_id since);
  void come_to_rest();
  void run_without_time();
  void copy_to_host_and_kill();
  void check_blame(const request& sent, const failure& why) const;
  void allocate(rank_id rank);
  void replace_buffer();
  void on_wiped(rank_id rank);
  std::string history() const;
  void check_order(std::size_t index);
  buffer_id id_of(const chaos::extent& where) const;

  config settings_;
  hardware& shared_;
  std::size_t size_;
  cluster cluster_;
  chaos::model model_;
  std::vector<std::pair<std::string, std::vector<rank_id>>> teams_;
  /// By rank.
  std::vector<std::vector<buffer_id>> buffers_;
  /// Borrowed, and larger than the limits on memory.
  buffer_id large_;
  /// The last host buffer that was allocated.
  buffer_id on_host_;
  std::vector<lease> leases_;
  std::optional<barrier_round> complete_round_;
  /// By caller. A request's tag is one more.
  std::deque<request> requests_;
  std::size_t checked_ = 0;
  std::uint64_t chain_ = 1;
  std::set<std::uint64_t> broken_chains_;
  std::set<std::uint64_t> checked_broken_;
  /// How many requests had been sent when a rank was last seen to be down.
  std::map<rank_id, std::size_t> last_down_;
  /// The serials of the allocations that have been on a lost node.
  std::set<std::uint64_t> wiped_;
  bool must_succeed_ = false;
};

} // namespace regroup::sim
