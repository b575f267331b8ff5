#pragma once

#include "runtime/ledger/flow/join_gatherer.hpp"
#include "runtime/ledger/flow/watchdog.hpp"
#include "runtime/ledger/rank_record.hpp"
#include "runtime/ledger/sinks.hpp"
#include "runtime/ledger/terms.hpp"
#include "runtime/ledger/validation.hpp"

namespace regroup::runtime {

/// The state machine that keeps the contract. Requests, reports, faults and times go in; commands
/// and replies come out. It has no I/O, thread or clock, so a simulator can drive it.
///
/// The ledger owns its parts, hands each input to one of them, and then works off the agenda.
class ledger final : public rank_sink {
public:
  /// `settings` must have passed `check_config`. `world` tells this world's buffers from others'.
  ledger(config settings, std::uint64_t world, command_sink& commands, reply_sink& replies);
  ledger(const ledger&) = delete;
  ledger& operator=(const ledger&) = delete;
  ~ledger() override;

  /// Moves time forward. Call it before other input, so that expired work never starts.
  void advance(time_point now);
  /// The world was not run for this long, which counts against no worker.
  void excuse(duration held_up) { watchdog_.postpone_limits(held_up); }
  time_point now() const { return clock_.now(); }
  /// `advance` has nothing to do before this time.
  time_point next_wakeup() const { return clock_.next_wakeup(); }

  // Each request gets one reply, possibly before the call returns.

  /// Returns the id that the reply will have, if it is a success. Later requests of the same chain
  /// can use it at once.
  buffer_id allocate(const terms& how, rank_id rank, dtype type, std::uint64_t count,
                     memory_kind kind = memory_kind::device, bool own_arena = false);
  /// The buffer must have an arena of its own.
  void seal(const terms& how, const buffer_id& buffer);
  void upload(const terms& how, const buffer_id& to, dtype type, payload data);
  void download(const terms& how, const buffer_id& from, payload data);
  /// Copies within one rank, from and to memory of either kind.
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
  /// `call` is one rank's side of a collective, or the reason why the caller has refused that.
  void join(const terms& how, std::string_view team, std::string_view name, rank_id rank,
            const std::variant<collective_call, failure>& call);
  /// Succeeds once the team is connected.
  void create_team(const terms& how, std::string_view name, std::span<const rank_id> ranks);
  /// Succeeds once all requests that came to `ranks` before that period are over there.
  void flush(const terms& how, std::span<const rank_id> ranks, period_id before);
  /// Succeeds once `know_hardware` has been called.
  void await_hardware(const terms& how);

  // These inputs get no reply.

  /// Requests that come from now on belong to the period that this returns, or to a later one.
  period_id begin_period() { return barriers_.begin_period(); }
  /// Frees the name at once. Requests that the team has accepted still run.
  std::optional<failure> destroy_team(std::string_view name);
  using cancelled = responder::cancelled;
  /// Fails the requests with this tag that have not started.
  cancelled cancel(std::uint64_t tag);
  /// Answers a lease that has been offered, and that still has a `caller_of`.
  void grant(entry_ref lease, std::optional<failure> refusal);
  /// Ends a lease that was granted.
  void end_lease(entry_ref lease, lease_outcome how);
  /// Has the actor's open calls use a buffer that has just been allocated for it.
  void extend_calls(module_id actor, const buffer_id& made, actor_role role) {
    calls_.extend(actor, made, role);
  }
  /// Frees an allocation once the requests that use it have ended.
  void release(allocation_id id);
  /// Comes before the first worker, and so before any buffer. Says which types cannot be reduced,
  /// and why: such requests fail with `unsupported`.
  void know_hardware(const placement& where, std::map<dtype, std::string> irreducible);
  /// Refuses new requests from now on, or with nothing accepts them again.
  void close(std::optional<failure> why) { validation_.close(std::move(why)); }
  /// Closes, and fails all that is open. No input may follow but requests, which are refused.
  void halt(const failure& why);

  // These inputs are news of workers.

  void worker_ready(rank_id rank, generation_id generation, generation_id standby = 0) override;
  void standby_ready(worker_id standby) override;
  void worker_lost(rank_id rank, generation_id generation,
                   fault_reason reason = fault_reason::died) override;
  void worker_exited(rank_id rank, generation_id generation, const exit_cause& end = {}) override;
  void rank_down(rank_id rank, std::string cause) override;
  void rank_revived(rank_id rank) override;
  void transfer_moved(worker_id worker) override;
  void receive(rank_id rank, generation_id generation, const report& what, byte_view tail) override;
  void node_lost(std::span<const rank_id> ranks, const std::string& cause) override;
  /// Call this when spares may have become ready. Returns whether an entry has waited for that.
  bool check_spares();

  // These change nothing.

  bool awaits_arena(rank_id rank, arena_id arena) const override;
  std::map<arena_id, std::uint64_t> device_arenas(rank_id id) const override {
    return arenas_.heap_of(id, memory_kind::device).arenas();
  }
  std::optional<failure> check_open() const { return validation_.check_open(); }
  bool can_reduce(dtype type) const { return !hardware_.irreducible().contains(type); }
  /// Returns whether teams are going on without ranks that are down.
  bool shrinking() const { return workers_.shrinking(); }
  std::size_t unanswered() const { return requesters_.unanswered(); }
  /// Includes the entries that failed in flight and have not drained, and no lease that is held.
  std::size_t open_entries() const { return entries_.in_use() - leases(); }
  /// Counts the open entries that load or call a Python actor.
  std::size_t open_calls() const { return calls_.size(); }
  std::size_t leases() const { return leases_.held(); }
  std::size_t in_flight() const { return attempts_.in_flight(); }
  /// Returns whether any worker owes an answer.
  bool expects_reports() const;
  std::size_t claims() const { return dependencies_.size(); }
  bool on_device(const buffer_id& buffer) const { return allocations_.usable(buffer); }
  const allocation_table& allocations() const { return allocations_; }
  std::size_t live_buffers() const { return allocations_.size(); }
  std::uint64_t staged_bytes() const { return entries_.staged_bytes(); }
  std::uint64_t replays() const { return attempts_.replays(); }
  std::uint64_t resided() const { return sharing_.resided(); }
  const standby_set& standby() const { return standby_; }
  const team_record& team(team_id id) const { return teams_[id]; }
  rank_record rank(rank_id id) const {
    const auto& worker = workers_[id];
    const auto& device = arenas_.heap_of(id, memory_kind::device);
    const auto& host = arenas_.heap_of(id, memory_kind::host);
    const auto scratch = memory_.scratch_used(id);
    return {worker.state, worker.generation, worker.load,        device,
            host,         scratch,           arenas_.growing(id)};
  }
  std::vector<request_record> recent_requests() const { return recorder_.recent_requests(); }
  /// Returns who waits for the entry that a ticket names, which may be any number.
  std::optional<caller_id> caller_of(std::uint32_t entry) const;
  std::optional<caller_id> caller_of(entry_ref lease) const;

  /// Throws `std::logic_error` if an invariant is broken. They hold after every input until `halt`.
  /// The check looks at all that is open, so it is for tests.
  void check_invariants() const;

private:
  /// Sends the refusal, if there is one. Otherwise the draft is to be admitted.
  bool accepted(const terms& how, std::optional<failure>&& refusal);
  void admit(const terms& how, std::optional<failure>&& refusal);
  /// Works off the agenda, and all that follows from it.
  void settle();

  config settings_;
  reply_sink& replies_;

  // Each part is given only the parts that it uses, and those all come before it in this list.
  ledger_clock clock_;
  agenda todo_;
  hardware_facts hardware_;
  entry_table entries_;
  allocation_table allocations_;
  join_rounds rounds_;
  worker_table workers_;
  fence_tracker fences_;
  requester_table requesters_;
  dependency_tracker dependencies_;
  barrier_tracker barriers_;
  quarantine quarantine_;
  suspect_queue suspects_;
  arena_manager arenas_;
  memory_placer memory_;
  transfer_windows transfers_;
  team_table teams_;
  standby_set standby_;
  readiness_waiters waiters_;
  attempt_tracker attempts_;
  gate_keeper gates_;
  gpu_sharing sharing_;
  command_encoder encoder_;
  program_runner programs_;
  actor_calls calls_;
  flight_recorder recorder_;
  validator validation_;

  // These parts take entries from stage to stage.
  retirer retirement_;
  responder responses_;
  lease_manager leases_;
  executor execution_;
  shrinker shrinking_;
  admission admissions_;
  join_gatherer joins_;
  replayer replays_;
  fault_handler faults_;
  watchdog watchdog_;
};

} // namespace regroup::runtime
