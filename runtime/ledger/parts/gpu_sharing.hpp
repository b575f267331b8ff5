#pragma once

#include "runtime/ledger/parts/worker_table.hpp"

#include <regroup/machine.hpp>

namespace regroup::runtime {

/// Owns the record of who has lately had work on each GPU. A resident kernel makes every other
/// process there wait out its whole time slice, so a worker may keep one only while it is alone.
class gpu_sharing {
public:
  gpu_sharing(const config& settings, const worker_table& workers)
      : workers_{workers},
        // Threads share the service's context, whose waits would include the kernel.
        allowed_{settings.resident_kernel && settings.isolation == isolation_kind::process} {}

  void learn(const placement& where) {
    allowed_ &= where.backend == backend_kind::cuda && std::ssize(where.gpus) == workers_.size() &&
                std::ranges::none_of(where.gpus, &gpu_info::mps);
    cards_.resize(where.gpus.size());
    for (rank_id id = 0; const auto& gpu : where.gpus) {
      const auto first = std::ranges::find(where.gpus, gpu.uuid, &gpu_info::uuid);
      card_of_.push_back(static_cast<std::size_t>(first - where.gpus.begin()));
      cards_[card_of_.back()].ranks.push_back(id++);
    }
  }

  void set_leases(std::size_t held) { leases_ = held; }

  void count(const finished& news) { resided_ += news.resided != 0 ? 1 : 0; }
  /// Returns how many tickets resident kernels have served.
  std::uint64_t resided() const { return resided_; }

  /// The rank's worker has just been handed a share. Returns whether it is alone on its GPU.
  bool note_work(rank_id id) {
    // Ranks that take turns would each wait for the other's kernel to leave.
    constexpr std::uint64_t least_run = 4;
    if (!allowed_)
      return false;
    auto& own = cards_[card_of_[static_cast<std::size_t>(id)]];
    own.run = std::exchange(own.last, id) == id ? own.run + 1 : 1;
    const auto& worker = workers_[id];
    const auto has_no_other_work = [&](rank_id each) {
      return workers_[each].load.held() == (each == id ? worker.shares : 0);
    };
    return own.run >= least_run && leases_ == 0 && worker.user_shares == 0 &&
           std::ranges::all_of(own.ranks, has_no_other_work);
  }

private:
  struct card {
    std::vector<rank_id> ranks;
    /// This rank has had the last `run` shares there.
    rank_id last = no_rank;
    std::uint64_t run = 0;
  };

  const worker_table& workers_;
  bool allowed_;
  std::size_t leases_ = 0;
  std::uint64_t resided_ = 0;
  /// A GPU has the index of its first rank.
  std::vector<card> cards_;
  std::vector<std::size_t> card_of_;
};

} // namespace regroup::runtime
