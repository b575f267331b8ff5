#pragma once

#include "runtime/ledger/containers/load_meter.hpp"
#include "runtime/ledger/containers/per_rank.hpp"
#include "runtime/ledger/parts/ledger_clock.hpp"
#include "runtime/ledger/records/entry.hpp"

#include <regroup/config.hpp>

#include <array>
#include <functional>
#include <optional>

namespace regroup::runtime {

/// What one worker has to do.
struct worker_work {
  generation_id generation = 0;
  /// These count the shares that the worker holds, and those of them with users' code.
  std::uint32_t shares = 0;
  std::uint32_t user_shares = 0;
  /// This watches local shares, and arenas that the worker creates or drops.
  progress_watch local_work{};
  /// These watch the passes of programs, in each queue.
  std::array<progress_watch, queue_count> queues{};
};

/// A standby worker has taken this one's place. It finishes what it holds, and gets nothing new.
struct retired_worker : worker_work {
  /// The worker is dismissed at this time, if it has finished by then.
  time_point leaves_at{};
};

/// What the ledger knows of one rank and of its current worker.
struct worker_record : worker_work {
  enum class phase : std::uint8_t { starting, up, down };

  phase state = phase::starting;
  std::vector<retired_worker> retired;
  /// This counts the shares that all the rank's live workers hold.
  load_meter load;
  /// This was the last entry's serial when the rank's device memory was last lost.
  std::uint64_t memory_lost_after = 0;
  std::string down_cause;

  bool up() const { return state == phase::up; }
  bool down() const { return state == phase::down; }
};

/// Owns each rank's `worker_record`: which workers it has, and how much work they have.
class worker_table {
public:
  worker_table(const config& settings, ledger_clock& time)
      : settings_{settings}, clock_{time}, workers_{settings.ranks} {}

  const worker_record& operator[](rank_id id) const { return workers_[id]; }
  rank_id size() const { return workers_.size(); }
  int ranks_down() const { return ranks_down_; }

  /// Returns the rank's worker, or its last one.
  worker_id current(rank_id id) const { return {id, workers_[id].generation}; }
  bool is_current(worker_id worker) const {
    return workers_[worker.rank].up() && workers_[worker.rank].generation == worker.generation;
  }
  /// Returns whether the worker is current or retired.
  bool is_live(worker_id worker) const {
    return is_current(worker) ||
           std::ranges::count(workers_[worker.rank].retired, worker.generation,
                              &worker_work::generation) != 0;
  }
  /// Returns the rank's live workers.
  std::vector<worker_id> live(rank_id id) const;
  /// The worker must be live, as it must for all calls below that name one.
  const worker_work& work_of(worker_id worker) const { return find(workers_, worker); }

  /// Returns whether the memory that this share was for has been lost since its entry came.
  bool memory_lost(const entry& e, const share& which) const {
    return e.serial <= workers_[which.rank].memory_lost_after;
  }

  /// Returns the failure of a request that needs `ranks`, if one of them is down.
  std::optional<failure> check_not_down(std::span<const rank_id> ranks) const {
    if (ranks_down_ == 0)
      return std::nullopt;
    const auto down = std::ranges::find_if(ranks, [&](rank_id id) { return workers_[id].down(); });
    return down == ranks.end() ? std::nullopt : std::optional{down_failure(*down)};
  }
  failure down_failure(rank_id id) const { return {errc::rank_down, id, workers_[id].down_cause}; }

  /// Returns whether teams are going on without ranks that are down.
  bool shrinking() const {
    return ranks_down_ != 0 && settings_.on_rank_loss == loss_policy::shrink;
  }
  /// Returns whether the job can go on without the members that are `missing`.
  bool can_do_without(const job& work, bool may_shrink,
                      const std::function<bool(std::size_t)>& missing) const;
  /// Returns whether the job can go on without the ranks that are down.
  bool can_shrink(const job& work, bool may_shrink) const;

  void set_up(rank_id id, generation_id generation);
  /// The rank has no current worker from now on.
  void retire(rank_id id);
  /// Returns whether it is time to see if a retired worker has finished, and sets the next time.
  bool may_leave(worker_id worker);
  /// The worker has no work from now on.
  void set_lost(worker_id worker);
  void set_down(rank_id id, std::string cause);
  void set_revived(rank_id id);
  void set_memory_lost(rank_id id, std::uint64_t last_serial);

  /// Counts a share that the worker is given. Returns whether it is the first with users' code.
  bool add_share(rank_id id, bool user_code) {
    workers_[id].load.add(clock_.now());
    ++workers_[id].shares;
    return user_code && workers_[id].user_shares++ == 0;
  }

  /// Returns whether that share was the worker's last with users' code.
  bool remove_share(worker_id worker, bool user_code) {
    workers_[worker.rank].load.remove(clock_.now());
    auto& work = find(workers_, worker);
    --work.shares;
    return user_code && --work.user_shares == 0;
  }

  // Work that has begun and not ended must make progress within `run_limit`.

  void begin_local_work(rank_id id) { workers_[id].local_work.begin(clock_, settings_.run_limit); }
  void begin_local_work(worker_id worker) {
    find(workers_, worker).local_work.begin(clock_, settings_.run_limit);
  }
  void end_local_work(worker_id worker) { find(workers_, worker).local_work.end(clock_); }
  void note_local_progress(worker_id worker) {
    find(workers_, worker).local_work.note_progress(clock_);
  }
  void begin_pass(rank_id id, queue_id queue) {
    watch_of(current(id), queue).begin(clock_, settings_.run_limit);
  }
  void end_pass(worker_id worker, queue_id queue) { watch_of(worker, queue).end(clock_); }
  bool stalled(worker_id worker);
  void postpone_limits(duration span);

  void check_invariants() const;

private:
  template <class Table>
  static std::conditional_t<std::is_const_v<Table>, const worker_work&, worker_work&>
  find(Table& all, worker_id worker) {
    auto& rank = all[worker.rank];
    if (rank.retired.empty())
      return rank;
    const auto old = std::ranges::find(rank.retired, worker.generation, &worker_work::generation);
    if (old == rank.retired.end())
      return rank;
    return *old;
  }

  progress_watch& watch_of(worker_id worker, queue_id queue) {
    return find(workers_, worker).queues.at(static_cast<std::size_t>(queue));
  }

  const config& settings_;
  ledger_clock& clock_;

  per_rank<worker_record> workers_;
  int ranks_down_ = 0;
};

} // namespace regroup::runtime
