#include "runtime/ledger/parts/worker_table.hpp"

#include "runtime/link/shape.hpp"

#include <algorithm>

namespace regroup::runtime {

namespace {

/// The exit of a process holds up others' calls to the driver, and takes a core. So a retired
/// worker stays this long, by which time the recovery is over.
constexpr std::chrono::milliseconds retired_pause{250};

} // namespace

std::vector<worker_id> worker_table::live(rank_id id) const {
  std::vector<worker_id> all;
  if (workers_[id].up())
    all.push_back(current(id));
  for (const auto& each : workers_[id].retired)
    all.push_back({id, each.generation});
  return all;
}

/// Bystanders can always be left out. Others can only where no buffer's size depends on the number
/// of ranks, and the root is there.
bool worker_table::can_do_without(const job& work, bool may_shrink,
                                  const std::function<bool(std::size_t)>& missing) const {
  bool any_left = false;
  for (std::size_t member = 0; member < work.ranks.size(); ++member)
    any_left |= !missing(member);
  const bool has_members = work.is(request_kind::program) ? !work.program->loads : work.has_team();
  const bool allowed = may_shrink && settings_.on_rank_loss == loss_policy::shrink && has_members &&
                       !work.has_step_teams();
  return (allowed || work.only_sends()) && any_left &&
         std::ranges::all_of(work.operations, [&](const operation& what) {
           const auto& form = shape_of(what.kind);
           const bool needs_one = (form.rooted() && missing(what.root)) ||
                                  (form.output.held_by == holder::peer && missing(what.peer));
           return form.input.size == extent::block && form.output.size == extent::block &&
                  !needs_one;
         });
}

bool worker_table::can_shrink(const job& work, bool may_shrink) const {
  return can_do_without(work, may_shrink,
                        [&](std::size_t member) { return workers_[work.ranks[member]].down(); });
}

void worker_table::set_up(rank_id id, generation_id generation) {
  workers_[id].state = worker_record::phase::up;
  workers_[id].generation = generation;
}

void worker_table::retire(rank_id id) {
  auto& rank = workers_[id];
  const auto work = std::exchange<worker_work>(rank, {.generation = rank.generation});
  rank.retired.push_back({work, clock_.wake_after(retired_pause)});
  rank.state = worker_record::phase::starting;
}

bool worker_table::may_leave(worker_id worker) {
  auto& retired = workers_[worker.rank].retired;
  const auto old = std::ranges::find(retired, worker.generation, &worker_work::generation);
  if (old == retired.end() || !clock_.due(old->leaves_at))
    return false;
  old->leaves_at = clock_.wake_after(retired_pause);
  return true;
}

void worker_table::set_lost(worker_id worker) {
  auto& rank = workers_[worker.rank];
  const auto work = std::exchange(find(workers_, worker), {.generation = worker.generation});
  rank.load.remove(clock_.now(), work.shares);
  if (is_current(worker))
    rank.state = worker_record::phase::starting;
  std::erase_if(rank.retired, [&](const auto& old) { return old.generation == worker.generation; });
}

void worker_table::set_down(rank_id id, std::string cause) {
  ranks_down_ += workers_[id].down() ? 0 : 1;
  workers_[id].state = worker_record::phase::down;
  workers_[id].down_cause = std::move(cause);
}

void worker_table::set_revived(rank_id id) {
  workers_[id].state = worker_record::phase::starting;
  --ranks_down_;
}

void worker_table::set_memory_lost(rank_id id, std::uint64_t last_serial) {
  workers_[id].memory_lost_after = last_serial;
}

bool worker_table::stalled(worker_id worker) {
  const auto stalls = [&](const progress_watch& work) {
    return work.stalled(clock_, settings_.run_limit);
  };
  return stalls(work_of(worker).local_work) || std::ranges::any_of(work_of(worker).queues, stalls);
}

void worker_table::postpone_limits(duration span) {
  const auto postpone = [&](worker_work& work) {
    work.local_work.postpone(span);
    for (auto& queue : work.queues)
      queue.postpone(span);
  };
  for (auto& rank : workers_) {
    postpone(rank);
    std::ranges::for_each(rank.retired, postpone);
  }
}

void worker_table::check_invariants() const {
  int down = 0;
  for (const auto& worker : workers_) {
    down += worker.down() ? 1 : 0;
    ensure(worker.up() || worker.local_work.open() == 0, "a rank without a worker has no work");
    auto shares = worker.shares;
    for (const auto& old : worker.retired)
      shares += old.shares;
    ensure(shares == worker.load.held(), "a rank's load is that of its live workers");
  }
  ensure(down == ranks_down_, "the ranks that are down are counted");
}

} // namespace regroup::runtime
