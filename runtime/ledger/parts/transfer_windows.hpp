#pragma once

#include "runtime/ledger/containers/per_rank.hpp"
#include "runtime/ledger/parts/agenda.hpp"
#include "runtime/ledger/parts/entry_table.hpp"
#include "runtime/ledger/parts/worker_table.hpp"
#include "runtime/ledger/records/window.hpp"

namespace regroup::runtime {

/// Owns each rank's two windows of transfers: one towards the device, and one towards the host.
class transfer_windows {
public:
  transfer_windows(const worker_table& workers, entry_table& entries, agenda& todo)
      : workers_{workers}, entries_{entries}, todo_{todo}, ranks_{workers.size()} {}

  void enqueue(entry& e) {
    e.move_to(stage::queued);
    e.position = window_of(e).queue.add({.entry = e.index, .turn = e.turn()});
    todo_.serve_rank_later(e.job.ranks.front());
  }

  /// Takes a transfer that the rank's worker has room for out of its queue, or returns null.
  entry* take_next(rank_id id) {
    for (auto& each : ranks_[id]) {
      if (each.queue.empty() || each.load >= transfer_window || !workers_[id].up())
        continue;
      auto& e = entries_[each.queue.take_front()];
      each.load += e.weight;
      return &e;
    }
    return nullptr;
  }

  /// Takes a transfer out of its queue, or gives back its room in the window.
  void withdraw(const entry& e) {
    if (e.at() == stage::queued) {
      window_of(e).queue.remove(e.position);
    } else if (e.at() == stage::local) {
      window_of(e).load -= e.weight;
      todo_.serve_rank_later(e.job.ranks.front());
    }
  }

  void check_invariants(entry_list open) const {
    std::size_t queued = 0;
    std::uint64_t load = 0;
    for (const auto* e : open) {
      queued += e->job.is_transfer() && e->at() == stage::queued ? 1U : 0U;
      load += e->job.is_transfer() && e->at() == stage::local ? e->weight : 0;
    }
    for (rank_id id = 0; id < ranks_.size(); ++id) {
      for (const auto& each : ranks_[id]) {
        queued -= each.queue.size();
        load -= each.load;
        ensure(each.queue.empty() || each.load >= transfer_window || !workers_[id].up(),
               "a transfer is queued only while its worker has no room");
      }
    }
    ensure(queued == 0 && load == 0, "the windows hold the transfers that are queued or in flight");
  }

private:
  window& window_of(const entry& e) {
    return ranks_[e.job.ranks.front()][e.job.writes == memory_kind::host ? 1 : 0];
  }

  const worker_table& workers_;
  entry_table& entries_;
  agenda& todo_;

  per_rank<std::array<window, 2>> ranks_;
};

} // namespace regroup::runtime
