#include "runtime/ledger/parts/worker_table.hpp"

#include "runtime/link/shape.hpp"

#include <algorithm>

namespace regroup::runtime {

/// That is so only where no buffer's size depends on the number of ranks, and the root is there.
bool worker_table::can_do_without(const job& work,
                                  const std::function<bool(std::size_t)>& missing) const {
  bool any_left = false;
  for (std::size_t member = 0; member < work.ranks.size(); ++member)
    any_left |= !missing(member);
  return settings_.on_rank_loss == loss_policy::shrink && work.has_team() && any_left &&
         std::ranges::all_of(work.operations, [&](const operation& what) {
           const auto& form = shape_of(what.kind);
           return form.input.size == extent::block && form.output.size == extent::block &&
                  form.output.held_by != holder::peer && !(form.rooted() && missing(what.root));
         });
}

bool worker_table::can_shrink(const job& work) const {
  return can_do_without(work,
                        [&](std::size_t member) { return workers_[work.ranks[member]].down(); });
}

void worker_table::set_up(rank_id id, generation_id generation) {
  workers_[id].state = worker_record::phase::up;
  workers_[id].generation = generation;
}

void worker_table::set_lost(rank_id id) {
  auto& worker = workers_[id];
  worker.state = worker_record::phase::starting;
  worker.local_work = {};
  worker.queues = {};
  worker.load.remove(clock_.now(), worker.load.held());
  worker.user_shares = 0;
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

bool worker_table::stalled(rank_id id) {
  const auto stalls = [&](const progress_watch& work) {
    return work.stalled(clock_, settings_.run_limit);
  };
  return stalls(workers_[id].local_work) || std::ranges::any_of(workers_[id].queues, stalls);
}

void worker_table::postpone_limits(duration span) {
  for (auto& worker : workers_) {
    worker.local_work.postpone(span);
    for (auto& queue : worker.queues)
      queue.postpone(span);
  }
}

void worker_table::check_invariants() const {
  int down = 0;
  for (const auto& worker : workers_) {
    down += worker.down() ? 1 : 0;
    ensure(worker.up() || worker.local_work.open() == 0, "a rank without a worker has no work");
  }
  ensure(down == ranks_down_, "the ranks that are down are counted");
}

} // namespace regroup::runtime
