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

/// What the ledger knows of one rank's worker.
struct worker_record {
  enum class phase : std::uint8_t { starting, up, down };

  phase state = phase::starting;
  generation_id generation = 0;
  /// These count the shares that the worker holds, and those of them with users' code.
  load_meter load;
  std::uint32_t user_shares = 0;
  /// This watches local shares, and arenas that the worker creates or drops.
  progress_watch local_work;
  /// These watch the passes of programs, in each queue.
  std::array<progress_watch, queue_count> queues{};
  /// This was the last entry's serial when the rank's device memory was last lost.
  std::uint64_t memory_lost_after = 0;
  std::string down_cause;

  bool up() const { return state == phase::up; }
  bool down() const { return state == phase::down; }
};

/// Owns each rank's `worker_record`: whether it has a worker, and how much work that has.
class worker_table {
public:
  worker_table(const config& settings, ledger_clock& time)
      : settings_{settings}, clock_{time}, workers_{settings.ranks} {}

  const worker_record& operator[](rank_id id) const { return workers_[id]; }
  rank_id size() const { return workers_.size(); }
  int ranks_down() const { return ranks_down_; }

  bool is_current(rank_id id, generation_id generation) const {
    return workers_[id].up() && workers_[id].generation == generation;
  }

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
  bool can_do_without(const job& work, const std::function<bool(std::size_t)>& missing) const;
  /// Returns whether the job can go on without the ranks that are down.
  bool can_shrink(const job& work) const;

  void set_up(rank_id id, generation_id generation);
  /// The rank has no worker from now on, and so no work.
  void set_lost(rank_id id);
  void set_down(rank_id id, std::string cause);
  void set_revived(rank_id id);
  void set_memory_lost(rank_id id, std::uint64_t last_serial);

  /// Counts a share that the worker is given. Returns whether it is the first with users' code.
  bool add_share(rank_id id, bool user_code) {
    workers_[id].load.add(clock_.now());
    return user_code && workers_[id].user_shares++ == 0;
  }

  /// Returns whether that share was the worker's last with users' code.
  bool remove_share(rank_id id, bool user_code) {
    workers_[id].load.remove(clock_.now());
    return user_code && --workers_[id].user_shares == 0;
  }

  // Work that has begun and not ended must make progress within `run_limit`.

  void begin_local_work(rank_id id) { workers_[id].local_work.begin(clock_, settings_.run_limit); }
  void end_local_work(rank_id id) { workers_[id].local_work.end(clock_); }
  void note_local_progress(rank_id id) { workers_[id].local_work.note_progress(clock_); }
  void begin_pass(rank_id id, queue_id queue) {
    watch_of(id, queue).begin(clock_, settings_.run_limit);
  }
  void end_pass(rank_id id, queue_id queue) { watch_of(id, queue).end(clock_); }
  bool stalled(rank_id id);
  void postpone_limits(duration span);

  void check_invariants() const;

private:
  progress_watch& watch_of(rank_id id, queue_id queue) {
    return workers_[id].queues.at(static_cast<std::size_t>(queue));
  }

  const config& settings_;
  ledger_clock& clock_;

  per_rank<worker_record> workers_;
  int ranks_down_ = 0;
};

} // namespace regroup::runtime
