#pragma once

#include "runtime/ledger/allocations.hpp"
#include "runtime/ledger/call.hpp"
#include "runtime/ledger/deadline_queue.hpp"
#include "runtime/ledger/flight_recorder.hpp"
#include "runtime/ledger/independence.hpp"
#include "runtime/ledger/rounds.hpp"
#include "runtime/ledger/segment_plan.hpp"
#include "runtime/ledger/sinks.hpp"
#include "runtime/ledger/terms.hpp"

#include <regroup/config.hpp>
#include <regroup/failure.hpp>
#include <regroup/machine.hpp>

#include <deque>
#include <functional>
#include <optional>
#include <unordered_map>

namespace regroup::runtime {

inline constexpr std::size_t most_teams = 256;
inline constexpr std::size_t largest_group = 16384;

/// The failure of a request that cannot run because of `earlier`.
failure dependency_failure(const failure& earlier);

/// The state machine that keeps the contract. Requests, reports, faults and times go in; commands
/// and replies come out. It has no I/O, thread or clock, so a simulator can drive it.
///
/// Its source follows a request's life: door.cpp checks it, admission.cpp orders it, memory.cpp
/// places it, run.cpp runs it with the commands of issue.cpp, and verdict.cpp ends it. joins.cpp
/// gathers joins by name, cycles.cpp finds those that would deadlock, and flushes.cpp serves
/// barriers. faults.cpp and teams.cpp follow workers and communicators. watchdog.cpp finds those
/// that are stuck, replay.cpp decides what is sent again, and shrink.cpp goes on without a rank.
/// Users' own work takes a way of its own in the middle: programs.cpp takes it through its passes,
/// and blame.cpp judges it after a fault. leases.cpp lets the service in, and machines.cpp writes
/// off what a lost machine held.
class ledger final : public rank_sink {
public:
  /// `settings` must have passed `check_config`. `world` tells this world's buffers from others'.
  ledger(const config& settings, std::uint64_t world, command_sink& commands, reply_sink& replies);

  /// Moves time forward. Call it before other input, so that expired work never starts.
  void advance(time_point now);

  /// The world was not run for this long, which counts against no worker.
  void excuse(duration held_up);

  time_point now() const { return now_; }

  /// `advance` has nothing to do before this time.
  time_point next_wakeup() const { return wakeup_; }

  // Requests. Each gets one reply, possibly before the call returns.

  void allocate(const terms& how, rank_id rank, dtype type, std::uint64_t count,
                memory_kind kind = memory_kind::device);
  void upload(const terms& how, const buffer_id& to, dtype type, payload data);
  void download(const terms& how, const buffer_id& from, payload data);
  /// Within one rank, from and to memory of either kind.
  void copy(const terms& how, const buffer_id& from, const buffer_id& to);
  /// Succeeds once no earlier request uses the buffer, if it can be read.
  void await_buffer(const terms& how, const buffer_id& buffer);
  /// When their turn comes these are offered to the sink, and wait for `grant`.
  void lease(const terms& how, const buffer_id& buffer, access mode);
  void borrow(const terms& how, rank_id rank, dtype type, std::uint64_t count,
              std::uint64_t address);
  /// An empty `team` is all ranks. With no calls, it succeeds as soon as the team is connected.
  void collective(const terms& how, std::string_view team, std::span<const collective_call> calls);
  void compute(const terms& how, program_call call);
  /// Loads a module that workers have been offered, on each rank that is not down.
  void load(const terms& how, module_id module, bool compiles, std::shared_ptr<const void> keeper);
  /// One rank's part of a collective, or why the caller has refused it.
  void join(const terms& how, std::string_view team, std::string_view name, rank_id rank,
            const std::variant<collective_call, failure>& call);
  /// Succeeds once the team is connected.
  void create_team(const terms& how, std::string_view name, std::span<const rank_id> ranks);
  /// Succeeds once all requests that came to `ranks` before that period are over there.
  void flush(const terms& how, std::span<const rank_id> ranks, period_id before);
  /// Succeeds once `know_hardware` has been called.
  void await_hardware(const terms& how);

  /// Requests that come from now on belong to the period that this returns, or to a later one.
  period_id begin_period();

  /// Frees the name at once. Requests that the team has accepted still run.
  std::optional<failure> destroy_team(std::string_view name);

  struct cancelled {
    std::size_t in_time = 0;
    std::size_t too_late = 0;
  };

  /// Fails the requests with this tag that have not started.
  cancelled cancel(std::uint64_t tag);

  /// Answers a lease that has been offered, and that still has a `caller_of`.
  void grant(entry_ref lease, std::optional<failure> refusal);
  /// Of one that was granted.
  void end_lease(entry_ref lease, lease_outcome how);

  /// Frees an allocation once the requests that use it have ended.
  void release(allocation_id id);

  /// Comes before the first worker, and so before any buffer. Says which types cannot be reduced,
  /// and why: such requests fail with `unsupported`.
  void know_hardware(const placement& where, std::map<dtype, std::string> irreducible);
  bool can_reduce(dtype type) const { return !irreducible_.contains(type); }

  /// Refuses new requests from now on.
  void close(failure why);

  /// Closes, and fails all that is open. No input may follow but requests, which are refused.
  void halt(const failure& why);

  // Workers.

  void worker_ready(rank_id rank, generation_id generation) override;
  void worker_lost(rank_id rank, generation_id generation,
                   fault_reason reason = fault_reason::died) override;
  void worker_exited(rank_id rank, generation_id generation, const epitaph& end = {}) override;
  void rank_down(rank_id rank, std::string cause) override;
  void rank_revived(rank_id rank) override;
  std::map<arena_id, std::uint64_t> device_arenas(rank_id id) const override {
    return rank(id).memory.arenas();
  }
  void transfer_moved(rank_id rank) override;
  void receive(rank_id rank, generation_id generation, const report& what, byte_view tail) override;
  bool awaits_arena(rank_id rank, arena_id arena) const override;
  void machine_lost(std::span<const rank_id> ranks, const std::string& cause) override;
  /// For when spares may have become ready. Returns whether an entry has waited for that.
  bool check_spares();

  // Figures.

  std::size_t unanswered() const { return unanswered_; }
  /// Includes those that failed in flight and have not drained, and no lease that is held.
  std::size_t open_entries() const { return entries_.in_use() - leases_; }
  std::size_t leases() const { return leases_; }
  std::size_t in_flight() const { return in_flight_; }
  /// Whether any worker owes an answer.
  bool expects_reports() const;
  std::size_t claims() const { return order_.size(); }
  bool on_device(const buffer_id& buffer) const { return allocations_.usable(buffer); }
  std::size_t live_buffers() const { return allocations_.size(); }
  std::uint64_t staged_bytes() const { return staged_bytes_; }
  std::uint64_t replays() const { return replays_; }
  const rank_record& rank(rank_id id) const { return ranks_[static_cast<std::size_t>(id)]; }
  const team_record& team(team_id id) const { return teams_[id]; }
  std::vector<request_record> recent_requests() const;
  /// Who waits for the entry that a ticket names, which may be any number.
  std::optional<caller_id> caller_of(std::uint32_t entry) const;
  std::optional<caller_id> caller_of(entry_ref lease);

private:
  // door.cpp
  std::optional<failure> check_open() const;
  std::optional<failure> check_transfer(const buffer_id& buffer, field which, dtype type,
                                        std::uint64_t bytes) const;
  std::optional<failure> check_copy(const buffer_id& from, const buffer_id& to) const;
  std::optional<failure> check_ranks(std::span<const rank_id> ranks) const;
  void transfer(const terms& how, step_kind kind, const buffer_id& buffer, dtype type,
                payload data);
  std::optional<failure> check_allocation(rank_id rank, dtype type, std::uint64_t count) const;
  std::optional<failure> check_order_size() const;
  std::optional<failure> check_supported(const job& work) const;
  void begin_draft(team_id team);
  std::optional<failure> finish_draft(const terms& how, bool has_scratch = false);
  std::optional<failure> finish_program(const terms& how, program_call& call);
  void draft_local(rank_id rank, step_kind kind, const part& used);

  // admission.cpp
  void admit(const terms& how, std::uint32_t creates = none);
  entry& open_entry(const terms& how);
  void enter(entry& e, const terms& how);
  void add_caller(entry& e, const terms& how);
  void size_up_share(entry& e, std::uint32_t member);
  void claim_share(entry& e, std::uint32_t member);
  void claim_deferred();
  void join_chain(entry& e, std::uint64_t chain);

  // joins.cpp
  std::optional<failure> check_arrival(const terms& how, team_id team, std::uint32_t member,
                                       const std::variant<collective_call, failure>& call,
                                       const rounds::round& round);
  void add_arrival(const terms& how, const rounds::key& key, std::uint32_t member,
                   rounds::round& round);
  void complete_round(entry& e);
  void excuse_from_rounds(rank_id id);
  std::vector<rank_id> absentees(const entry& e);
  void abandon_joins(team_id team, const failure& why);
  void fail_round(const entry& e, const failure& why);

  // cycles.cpp
  void find_blockers(const entry& e, std::vector<std::uint32_t>& blockers);
  bool waits_for_itself(const entry& origin);

  // flushes.cpp
  void enter_backlog(share& piece);
  void leave_backlog(share& piece);

  // memory.cpp
  std::optional<failure> check_fits(rank_id id, memory_kind kind, std::uint64_t bytes) const;
  std::optional<failure> check_room(const job& work) const;
  void find_memory(entry& e);
  memory_kind kind_needed(const entry& e) const;
  bool place_share(entry& e, share& piece);
  void serve_memory(rank_id id);
  bool grow(rank_id id, entry& e, memory_kind kind, std::uint64_t bytes);
  bool drop_empty_arenas(rank_id id, memory_kind kind);
  void drop_arenas(rank_id id, std::span<const arena_id> arenas);
  void sweep_later(rank_record& rank);
  void sweep_arenas(rank_id id);
  void lend_arenas(rank_id to);
  void on_dropped(rank_id id, arena_id arena);
  void on_arena(rank_id id, arena_id arena, std::optional<arena_refusal> refusal);
  void return_scratch(share& piece);
  void free_allocation(std::uint32_t slot);

  // run.cpp
  void settle();
  void start(entry& e);
  std::optional<failure> check_not_lost(const job& work) const;
  void dispatch(entry& e);
  window& window_of(const entry& e);
  void enqueue(entry& e);
  void serve_later(const entry& e);
  void serve_transfers(rank_record& rank);
  void run_locally(entry& e);
  void launch_queued(team_record& team);
  void start_batch(const team_record& team);
  void launch(entry& e, team_record& team, std::uint32_t batch);
  entry* holder_of(rank_id id, const ticket& which);
  void on_finished(rank_id id, const finished& news);
  void commit(entry& e);
  void note_launched(entry& e);
  void forget_launched(entry& e);
  void open_in(lane& where);
  void close_in(lane& where);

  // issue.cpp
  ticket issue(entry& e, std::uint32_t member, rank_id runner);
  void take_back(entry& e, share& piece);
  void send_collective(entry& e);
  step& begin_steps(entry& e, std::uint32_t member);
  void send_operation(entry& e, std::size_t operation, std::uint32_t member, place scratch);
  void send_instruction(rank_id to, byte_view code);
  void send_phase(entry& e, std::uint32_t member);
  void send_backup(entry& e, std::uint32_t member);
  void send_steps(entry& e, std::uint32_t member);
  byte_view counts_for(const job& work, std::size_t operation, std::size_t member);
  void divide(entry& e);
  void send_segments(entry& e, std::uint32_t member, rank_id runner);
  rank_id runner_for(const entry& e, std::uint32_t member) const;
  void send_local(entry& e, std::uint32_t member);

  // programs.cpp
  void hold_program(entry& e);
  void serve_programs(rank_id id);
  void send_pass(entry& e);
  void drive(entry& e);
  void next_pass(entry& e);
  void begin_pass(entry& e, program::pass_kind pass);
  void end_attempt(entry& e);
  void set_trial(entry& e, bool on_trial);
  void serve_programs_later();
  lane_id lane_of(const entry& e) const;

  // blame.cpp
  static bool hurt(entry& e, injury how, failure harm);
  static void note_death(entry& e, const share& piece, const epitaph& end);
  void on_returned(rank_id id, const ticket& which, std::string_view bytes);
  void on_step_failed(rank_id id, const step_failed& news, std::string_view cause);
  void judge(entry& e);

  // leases.cpp
  void offer_lease(entry& e);
  void begin_lease(entry& e);
  void return_borrowed(std::uint32_t slot);

  // verdict.cpp
  void succeed(entry& e);
  void fail(entry& e, failure why);
  static effect effect_of(const entry& e);
  std::vector<buffer_id> lost_ranges(const entry& e) const;
  void mark_answered(entry& e, std::optional<errc> error);
  void doom_dependants(const entry& e, const failure& why);
  void complete_shares(entry& e);
  void retire(entry& e);
  void settle_outputs(const entry& e, std::size_t member);
  void leave_queue(entry& e);
  void withdraw(entry& e);
  void leave_team(team_id id);
  void unblock(entry_ref waiter);
  entry* find(entry_ref ref);

  // faults.cpp
  std::vector<entry*> entries_in(const line& which);
  std::vector<entry*> entries_in(std::span<const std::uint32_t> launched);
  std::vector<entry*> all_launched();
  void lose(rank_id id, fault_reason reason);
  void expire(entry& e);
  bool due(time_point when);
  void wake_at(time_point when) { wakeup_ = std::min(wakeup_, when); }

  // machines.cpp
  bool wiped(const entry& e, const share& piece) const;
  void write_off(entry& e);

  // watchdog.cpp
  void kill_stuck(rank_id id, std::string cause, blame whom);
  void check_worker(rank_id id);
  void check_team(team_id id);
  std::uint64_t oldest_attempt(const team_record& team,
                               const std::function<bool(const entry&, rank_id)>& counts) const;
  std::uint64_t oldest_running(std::span<const rank_id> ranks, team_id but) const;

  // replay.cpp
  void count_casualty(rank_id id);
  void give_up(entry& e, rank_id culprit);
  failure poisoned(const entry& e, rank_id culprit) const;
  bool awaits_turn(const entry& e) const;
  void clear_suspect(entry& e);
  void fence_share(entry& e, std::uint32_t member);
  void resume(entry& e);
  void send_again(entry& e);
  void begin_attempt(entry& e);
  void note_replay(const entry& e, rank_id rank);

  // shrink.cpp
  bool shrinking() const {
    return ranks_down_ != 0 && settings_.on_rank_loss == loss_policy::shrink;
  }
  team_id team_for(team_id id, std::span<const collective_call> calls);
  team_id remnant(std::string name, const std::vector<rank_id>& ranks);
  void dissolve_remnants(std::optional<std::string_view> name = {});
  bool can_do_without(const job& work, const std::function<bool(std::size_t)>& missing) const;
  bool can_shrink(const job& work) const;
  bool shrink(entry& e);
  void drop_members(entry& e, std::span<const std::uint32_t> renumbered);

  // flight_recorder.cpp
  void take_down(const entry& e, request_record& to) const;
  progress progress_of(const entry& e, std::size_t member) const;

  // spares.cpp
  bool waits_for_spares(entry& e);
  void stop_awaiting_spares(rank_id id);

  // teams.cpp
  team_id add_team(std::string_view name, std::span<const rank_id> ranks);
  std::optional<failure> find_team(std::string_view name, team_id& id) const;
  void serve_team(team_id id);
  void connect_team(team_id id);
  void break_team(team_id id, rank_id culprit, const std::string& cause);
  void strike(team_id id, rank_id reporter, const std::string& cause,
              shortage lacks = shortage::none);
  void replace_workers(const team_record& team, const std::string& cause);
  void note_release();
  team_record* current(comm_id comm, rank_id member);
  void on_connected(rank_id id, comm_id comm);
  void on_rendezvous(rank_id id, comm_id comm, byte_view data);
  void on_drained(rank_id id, comm_id comm);

  rank_record& record(rank_id id) { return ranks_[static_cast<std::size_t>(id)]; }

  bool direct() const { return engine_ == engine_kind::direct; }
  bool is_direct(const entry& e) const { return direct() && e.job.collective(); }

  config settings_;
  command_sink& commands_;
  reply_sink& replies_;

  time_point now_{};
  time_point wakeup_ = never;
  std::optional<failure> closed_;
  std::map<dtype, std::string> irreducible_;
  bool hardware_known_ = false;
  int spares_of_each_ = settings_.spares;
  /// Under MPS, killing a worker that may have work in hand loses its GPU's memory.
  bool kills_lose_memory_ = false;
  backend_kind backend_ = backend_kind::automatic;
  engine_kind engine_ = engine_kind::automatic;
  std::vector<entry_ref> awaiting_hardware_;

  allocations allocations_;
  order order_;
  /// The addresses of borrowed memory.
  range_set borrowed_;
  /// Entries are large, so growth should not move them.
  pool<entry, std::deque<entry>> entries_;
  /// The only entry, if it has not claimed its ranges yet.
  std::uint32_t unclaimed_ = none;
  job draft_;
  /// For the next one to reuse.
  std::unique_ptr<program> used_program_;
  independence independence_;
  segment_plan plan_{allocations_};
  /// These are written field by field. Building and copying each took a quarter of the time.
  command outgoing_step_{step{}};
  command outgoing_segment_{segment{}};
  std::vector<std::uint64_t> outgoing_counts_;
  std::vector<std::byte> outgoing_code_;
  deadline_queue deadlines_;
  /// Has an item for each unanswered requester with a tag.
  tags tags_;
  node_cache<tags> tag_nodes_;
  /// The last unanswered entry of each chain.
  std::unordered_map<std::uint64_t, std::uint32_t> chains_;
  std::vector<rank_record> ranks_;
  std::vector<team_record> teams_;
  std::map<std::string, team_id, std::less<>> team_names_;
  rounds rounds_;
  /// The first alone may run.
  line suspects_;
  /// Like a team's `launched`, for entries that have no team.
  std::vector<std::uint32_t> launched_locally_;
  flight_recorder recorder_;
  int ranks_down_ = 0;

  std::size_t unanswered_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t leases_ = 0;
  /// No backlog is kept while this is 0.
  period_id period_ = 0;
  std::uint64_t last_move_ = 0;
  std::uint64_t last_serial_ = 0;
  std::uint64_t last_attempt_ = 0;
  arena_id last_arena_ = 0;
  std::uint64_t arenas_made_ = 0;
  std::uint64_t staged_bytes_ = 0;
  std::uint64_t program_bytes_ = 0;
  std::uint64_t replays_ = 0;

  // Consequences that `settle` works off, so that long chains of them need no recursion.
  std::deque<std::pair<entry_ref, failure>> doomed_;
  std::deque<std::uint32_t> ready_;
  std::deque<entry_ref> to_resume_;
  std::vector<rank_id> ranks_to_serve_;
  std::vector<team_id> teams_to_serve_;
};

} // namespace regroup::runtime
