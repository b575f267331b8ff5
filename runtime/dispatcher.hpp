#pragma once

#include "runtime/ledger/ledger.hpp"
#include "runtime/link/link.hpp"

#include <map>
#include <memory>
#include <vector>

namespace regroup::runtime {

/// Joins a ledger to its workers: commands go out over links, and reports and deaths come back.
/// It holds the arenas' descriptors, which is what makes memory outlive a worker.
class dispatcher final : private command_sink {
public:
  dispatcher(const config& settings, std::uint64_t world, reply_sink& replies);

  runtime::ledger& ledger() { return ledger_; }
  const runtime::ledger& ledger() const { return ledger_; }

  /// Makes `worker` the rank's current one.
  void attach(rank_id rank, generation_id generation, std::unique_ptr<link> worker);

  /// Sends what the ledger has issued and feeds it what has arrived. Returns whether anything
  /// moved.
  bool poll();

  /// For right after a `poll`, which finds out which links are full. Asks the workers to ring the
  /// doorbell for news. The caller may sleep only if this returns true.
  bool try_sleep();

  /// Where the service finds a place in host memory. The pointer keeps it mapped.
  std::shared_ptr<std::byte> host_address(place where) const;

private:
  struct connection {
    rank_id rank = no_rank;
    generation_id generation = 0;
    std::unique_ptr<link> worker;
  };

  struct held_arena {
    shared_fd descriptor;
    /// Of host memory only.
    std::shared_ptr<const mapping> mapped{};
  };

  void send(rank_id rank, const command& what, byte_view tail) override;
  void transfer(rank_id rank, const step& what, const payload& data) override;
  void kill(rank_id rank, std::string cause, blame whom) override;

  template <class F>
  void guarded(rank_id rank, F use);
  bool flush();
  void receive_from(rank_id rank, link& worker);
  void keep_arena(rank_id rank, delivery<report>& news);
  void detach(rank_id rank);
  bool notice_exits();
  connection& current(rank_id rank) { return ranks_[static_cast<std::size_t>(rank)]; }

  runtime::ledger ledger_;
  std::vector<connection> ranks_;
  std::map<arena_id, held_arena> arenas_;
  /// Workers that are lost and not yet reaped.
  std::vector<connection> dying_;
  bool asleep_ = false;
  /// Commands wait for a flush, which then comes before all else.
  bool sent_ = false;
};

} // namespace regroup::runtime
