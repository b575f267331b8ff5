#include "runtime/ledger/ledger.hpp"

#include "runtime/base/names.hpp"
#include "runtime/base/overloaded.hpp"

#include <algorithm>

namespace regroup::runtime {

ledger::ledger(config settings, std::uint64_t world, command_sink& commands, reply_sink& replies)
    : settings_{std::move(settings)}, replies_{replies}, hardware_{settings_}, allocations_{world},
      workers_{settings_, clock_}, fences_{settings_, clock_}, requesters_{replies},
      dependencies_{entries_, todo_}, barriers_{settings_, entries_, dependencies_},
      suspects_{entries_, todo_}, arenas_{settings_, clock_, todo_, workers_, commands},
      memory_{settings_, workers_, todo_, entries_, allocations_, arenas_, quarantine_, replies},
      transfers_{workers_, entries_, todo_},
      teams_{settings_, hardware_, workers_, clock_, todo_, entries_, fences_, commands, replies},
      standby_{settings_, hardware_, workers_, clock_, todo_, teams_, commands},
      waiters_{settings_, hardware_, standby_, commands, entries_, dependencies_},
      attempts_{settings_, clock_, teams_, entries_, workers_, commands, replies},
      gates_{hardware_, workers_, teams_, commands}, sharing_{settings_, workers_},
      encoder_{settings_, hardware_, allocations_, arenas_, attempts_, gates_, sharing_, commands},
      programs_{hardware_, todo_, entries_, workers_, teams_, attempts_, encoder_},
      calls_{entries_, dependencies_},
      recorder_{settings_, clock_, entries_, workers_, requesters_, teams_, commands},
      validation_{settings_, hardware_, workers_,     dependencies_, memory_,
                  clock_,    entries_,  allocations_, teams_},
      retirement_{hardware_, workers_,  entries_, allocations_, dependencies_,
                  barriers_, suspects_, memory_,  transfers_,   teams_,
                  attempts_, programs_, calls_},
      responses_{workers_,  allocations_, clock_, entries_,  requesters_, dependencies_,
                 suspects_, rounds_,      gates_, programs_, recorder_,   retirement_},
      leases_{workers_, allocations_, dependencies_, barriers_,
              sharing_, retirement_,  responses_,    replies},
      execution_{hardware_, allocations_, workers_,    waiters_,   quarantine_,
                 memory_,   transfers_,   teams_,      attempts_,  gates_,
                 encoder_,  programs_,    retirement_, responses_, leases_},
      shrinking_{hardware_, workers_,  memory_,   allocations_, dependencies_, barriers_, suspects_,
                 teams_,    attempts_, programs_, retirement_,  responses_,    execution_},
      admissions_{workers_,  allocations_, clock_, entries_,   requesters_, dependencies_,
                  barriers_, teams_,       calls_, responses_, execution_,  shrinking_},
      joins_{settings_, workers_,    teams_,     clock_,     entries_,   requesters_, dependencies_,
             rounds_,   validation_, responses_, execution_, shrinking_, admissions_, replies},
      replays_{hardware_, workers_,    suspects_,  entries_,   dependencies_,
               fences_,   quarantine_, memory_,    teams_,     attempts_,
               recorder_, retirement_, responses_, execution_, shrinking_},
      faults_{hardware_,   requesters_, todo_,      entries_,   workers_,  fences_, waiters_,
              suspects_,   arenas_,     teams_,     standby_,   attempts_, gates_,  programs_,
              retirement_, responses_,  execution_, shrinking_, replays_,  commands},
      watchdog_{settings_, entries_, workers_, fences_, teams_, attempts_, faults_} {}

ledger::~ledger() = default;

/// Failures come first, so that an entry which must fail does not start because its way is clear.
void ledger::settle() {
  for (;;) {
    if (todo_.has_failure()) {
      auto [ref, why] = todo_.take_failure();
      if (auto* e = entries_.find(ref))
        responses_.fail(*e, std::move(why));
    } else if (dependencies_.has_unblocked()) {
      dependencies_.apply_unblocked();
    } else if (dependencies_.has_vacated()) {
      memory_.free_allocation(dependencies_.take_vacated());
    } else if (todo_.has_start()) {
      if (auto& e = entries_[todo_.take_start()]; e.at() == stage::waiting)
        execution_.start(e);
    } else if (todo_.has_resumption()) {
      if (auto* e = entries_.find(todo_.take_resumption()))
        replays_.resume(*e);
    } else if (todo_.take_standby_review()) {
      standby_.review();
    } else if (todo_.has_rank()) {
      execution_.serve_rank(todo_.take_rank());
    } else if (todo_.has_team()) {
      execution_.serve_team(todo_.take_team());
    } else {
      return;
    }
  }
}

void ledger::advance(time_point now) {
  if (!clock_.advance(now))
    return;
  // All that has expired fails before anything is settled, so none of it can start.
  responses_.expire_overdue();
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    watchdog_.check_rank(id);
    arenas_.sweep(id);
  }
  for (team_id id = 0; id < teams_.size(); ++id)
    watchdog_.check_team(id);
  todo_.review_standby_later();
  settle();
}

inline bool ledger::accepted(const terms& how, std::optional<failure>&& refusal) {
  if (!refusal)
    return true;
  replies_.fail(how.caller, *std::move(refusal));
  return false;
}

inline void ledger::admit(const terms& how, std::optional<failure>&& refusal) {
  // Even a draft that is refused may have made a team of survivors.
  if (accepted(how, std::move(refusal)))
    admissions_.admit(validation_.draft(), how);
  settle();
}

buffer_id ledger::allocate(const terms& how, rank_id rank, dtype type, std::uint64_t count,
                           memory_kind kind, bool own_arena) {
  auto refusal = validation_.draft_allocation(rank, type, count, kind, own_arena);
  const auto id = refusal ? buffer_id{} : allocations_.id_of(validation_.draft().new_slot());
  admit(how, std::move(refusal));
  return id;
}

void ledger::seal(const terms& how, const buffer_id& buffer) {
  admit(how, validation_.draft_seal(buffer));
}

void ledger::upload(const terms& how, const buffer_id& to, dtype type, payload data) {
  admit(how, validation_.draft_transfer(request_kind::upload, to, type, std::move(data)));
}

void ledger::download(const terms& how, const buffer_id& from, payload data) {
  admit(how, validation_.draft_transfer(request_kind::download, from, from.type, std::move(data)));
}

void ledger::copy(const terms& how, const buffer_id& from, const buffer_id& to) {
  admit(how, validation_.draft_copy(from, to));
}

void ledger::await_buffer(const terms& how, const buffer_id& buffer) {
  admit(how, validation_.draft_await(buffer));
}

void ledger::lease(const terms& how, const buffer_id& buffer, access mode) {
  admit(how, validation_.draft_lease(buffer, mode));
}

void ledger::borrow(const terms& how, rank_id rank, dtype type, std::uint64_t count,
                    std::uint64_t address) {
  admit(how, validation_.draft_borrow(rank, type, count, address));
}

void ledger::collective(const terms& how, std::string_view team,
                        std::span<const collective_call> calls) {
  admit(how, validation_.draft_collective(how, team, calls));
}

void ledger::compute(const terms& how, program_call call) {
  admit(how, validation_.draft_program(how, call));
}

void ledger::load(const terms& how, module_id module, bool compiles,
                  std::shared_ptr<const void> keeper) {
  auto ranks = teams_[whole_world].ranks;
  if (workers_.ranks_down() != settings_.ranks)
    std::erase_if(ranks, [&](rank_id id) { return workers_[id].down(); });
  compute(how, {"load", {}, false, std::move(keeper), [&](program_writer& writer) {
                  writer.add_load(module, compiles, ranks);
                  return std::nullopt;
                }});
}

void ledger::join(const terms& how, std::string_view team, std::string_view name, rank_id rank,
                  const std::variant<collective_call, failure>& call) {
  if (joins_.join(how, team, name, rank, call))
    settle();
}

void ledger::create_team(const terms& how, std::string_view name, std::span<const rank_id> ranks) {
  if (!accepted(how, validation_.draft_team(how, name, ranks)))
    return;
  auto& e = admissions_.open(validation_.draft(), how);
  e.creates_team = true;
  admissions_.enter(e, how);
  settle();
}

void ledger::flush(const terms& how, std::span<const rank_id> ranks, period_id before) {
  if (!accepted(how, validation_.draft_wait(ranks)))
    return;
  auto& e = admissions_.open(validation_.draft(), how);
  barriers_.add_flush(e, before);
  admissions_.enter(e, how);
  settle();
}

void ledger::await_hardware(const terms& how) {
  if (!accepted(how, validation_.draft_wait({})))
    return;
  auto& e = admissions_.open(validation_.draft(), how);
  waiters_.await_hardware(e);
  admissions_.enter(e, how);
  settle();
}

std::optional<failure> ledger::destroy_team(std::string_view name) {
  team_id id = none;
  if (auto wrong = check_name("name", name))
    return wrong;
  if (auto unknown = teams_.find(name, id))
    return unknown;
  joins_.team_destroyed(id, name);
  teams_.destroy(id);
  settle();
  return std::nullopt;
}

ledger::cancelled ledger::cancel(std::uint64_t tag) {
  const auto count = responses_.cancel(tag);
  settle();
  return count;
}

void ledger::grant(entry_ref lease, std::optional<failure> refusal) {
  leases_.grant(entries_[lease.index], std::move(refusal));
  settle();
}

void ledger::end_lease(entry_ref lease, lease_outcome how) {
  leases_.end(entries_[lease.index], how);
  settle();
}

void ledger::release(allocation_id id) {
  if (!allocations_.is_live(id))
    return;
  allocations_.invalidate(id.slot);
  dependencies_.claim_deferred();
  dependencies_.close_allocation(id.slot);
  settle();
}

void ledger::know_hardware(const placement& where, std::map<dtype, std::string> irreducible) {
  hardware_.learn(where, std::move(irreducible));
  sharing_.learn(where);
  waiters_.release_hardware_waiters();
  settle();
}

void ledger::halt(const failure& why) {
  close(why);
  responses_.halt(why);
  clock_.cancel_wakeup();
}

void ledger::worker_ready(rank_id rank, generation_id generation, generation_id standby) {
  rank_revived(rank);
  faults_.worker_ready({rank, generation}, standby);
  settle();
}

void ledger::standby_ready(worker_id standby) {
  standby_.add(standby);
  settle();
}

void ledger::worker_lost(rank_id rank, generation_id generation, fault_reason reason) {
  faults_.lose_worker({rank, generation}, reason);
  settle();
}

void ledger::worker_exited(rank_id rank, generation_id generation, const exit_cause& end) {
  faults_.worker_exited({rank, generation}, end);
  settle();
}

void ledger::transfer_moved(worker_id worker) {
  if (workers_.is_live(worker))
    workers_.note_local_progress(worker);
}

void ledger::rank_down(rank_id rank, std::string cause) {
  faults_.rank_down(rank, std::move(cause));
  // The joins that cannot do without the rank must have failed before the others go on.
  settle();
  if (workers_.shrinking()) {
    joins_.excuse_rank(rank);
    settle();
  }
}

void ledger::rank_revived(rank_id rank) {
  if (faults_.revive_rank(rank))
    settle();
}

void ledger::receive(rank_id rank, generation_id generation, const report& what, byte_view tail) {
  const worker_id from{rank, generation};
  if (!workers_.is_live(from)) {
    standby_.receive(from, what, tail);
    settle();
    return;
  }
  std::visit(overloaded{
                 [&](const finished& r) {
                   sharing_.count(r);
                   execution_.on_finished(from, r);
                 },
                 [&](const returned& r) { execution_.on_returned(from, r.ticket, text_of(tail)); },
                 [&](const instruction_failed& r) {
                   faults_.on_instruction_failed(from, r, text_of(tail));
                 },
                 [&](const arena_created& r) {
                   arenas_.on_created(rank, r.arena);
                   replays_.resume_launched();
                 },
                 [&](const arena_refused& r) {
                   arenas_.on_refused(rank, r, text_of(tail), memory_.kind_wanted(rank));
                 },
                 [&](const arena_dropped& r) { arenas_.on_dropped(rank, r.arena); },
                 [](const actor_buffer&) {}, // The broker answers this.
                 [&](const connected& r) { teams_.on_connected(from, r.comm); },
                 [&](const rendezvous& r) { teams_.on_rendezvous(from, r.comm, tail); },
                 [&](const drained& r) { replays_.on_drained(from, r.comm); },
                 [&](const closed& r) {
                   fences_.note_closed(from, r.comm);
                   teams_.note_release();
                 },
                 [&](const comm_failed& r) {
                   if (const auto* comm = teams_.find(r.comm); comm != nullptr && comm->has(from))
                     faults_.communicator_failed(r.comm, rank, std::string{text_of(tail)}, r.lacks);
                   else // The worker may have taken over before the rest of its set.
                     standby_.receive(from, what, tail);
                 },
             },
             what);
  settle();
}

/// The workers of these ranks may live on, but they can write only to the memory that is lost, and
/// to communicators that the survivors give up. So they count as exited at once. The heaps keep
/// their layout: handles stay valid, and a buffer is as good as new once it has been overwritten.
void ledger::node_lost(std::span<const rank_id> ranks, const std::string& cause) {
  faults_.lose_memory(ranks, cause);
  for (const auto id : ranks)
    rank_down(id, cause);
  for (const auto id : ranks) {
    allocations_.mark_lost(id);
    while (const auto worker = fences_.oldest_expected_exit(id))
      worker_exited(id, worker->generation, {cause, fault_reason::node_lost, blame::nobody});
  }
  faults_.drop_lost_shares();
  settle();
}

bool ledger::check_spares() {
  if (!waiters_.check_spares())
    return false;
  settle();
  return true;
}

bool ledger::awaits_arena(rank_id rank, arena_id arena) const {
  return arenas_.awaits(rank, arena);
}

bool ledger::expects_reports() const {
  if (open_entries() != 0 || fences_.expects_reports())
    return true;
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    if (workers_[id].local_work.open() != 0)
      return true;
  }
  for (team_id id = 0; id < teams_.size(); ++id) {
    if (teams_[id].state == team_record::phase::connecting)
      return true;
  }
  return false;
}

std::optional<caller_id> ledger::caller_of(std::uint32_t entry) const {
  if (entry >= entries_.slots() || entries_[entry].answered())
    return std::nullopt;
  return entries_[entry].requesters.first_caller();
}

std::optional<caller_id> ledger::caller_of(entry_ref lease) const {
  return entries_.is_open(lease) ? caller_of(lease.index) : std::nullopt;
}

void ledger::check_invariants() const {
  ensure(todo_.empty(), "an input leaves nothing on the agenda");
  const auto open = entries_.check_invariants();
  allocations_.check_invariants();
  rounds_.check_invariants(open);
  workers_.check_invariants();
  requesters_.check_invariants(open, next_wakeup());
  dependencies_.check_invariants(open);
  barriers_.check_invariants(open);
  suspects_.check_invariants(open);
  arenas_.check_invariants();
  memory_.check_invariants(open);
  transfers_.check_invariants(open);
  teams_.check_invariants(open);
  standby_.check_invariants();
  quarantine_.check_invariants(fences_);
  attempts_.check_invariants(open);
  gate_keeper::check_invariants(open);
  programs_.check_invariants(open);
  calls_.check_invariants(open);
  leases_.check_invariants(open);
  replays_.check_invariants(open);
}

} // namespace regroup::runtime
