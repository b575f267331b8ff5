#pragma once

#include "runtime/arena_keeper.hpp"
#include "runtime/base/module_file.hpp"
#include "runtime/ledger/ledger.hpp"
#include "runtime/link/link.hpp"

#include <map>
#include <memory>
#include <set>
#include <vector>

namespace regroup::runtime {

inline constexpr std::size_t most_modules = 256;

/// A worker that is a thread has found the service's context dead, so nothing can go on.
struct context_lost : std::runtime_error {
  context_lost(rank_id where, const std::string& cause) : runtime_error{cause}, rank{where} {}

  rank_id rank;
};

/// Joins a ledger to its workers: commands go out over links, and reports and deaths come back.
/// The ledger knows nothing of spares. They are sent the arenas that their rank's worker maps, and
/// the modules that have loaded.
class dispatcher final : private command_sink {
public:
  dispatcher(const config& settings, std::uint64_t world, reply_sink& replies);

  runtime::ledger& ledger() { return ledger_; }
  const runtime::ledger& ledger() const { return ledger_; }
  const arena_keeper& arenas() const { return arenas_; }

  /// Makes `worker`, which may be one of its spares, the rank's current one.
  void attach(rank_id rank, generation_id generation, std::unique_ptr<link> worker);
  void add_spare(rank_id rank, std::unique_ptr<link> worker);

  /// Offers users' code to every worker, now and from now on.
  std::variant<module_id, failure> add_module(module_kind kind, std::string_view contents);
  /// It has loaded, so spares load it before they are needed.
  void warm_module(module_id module);
  /// No request may use it any more.
  void drop_module(module_id module);

  /// Whether a worker that was lost may still write.
  bool awaits_exit() const { return !dying_.empty(); }

  /// Null while the rank has no worker.
  const link* worker_of(rank_id rank) const {
    return ranks_[static_cast<std::size_t>(rank)].worker.get();
  }

  /// Sends what the ledger has issued and feeds it what has arrived. Returns whether anything
  /// moved. Throws `context_lost`.
  bool poll();

  /// For right after a `poll`, which finds out which links are full. Asks the workers to ring the
  /// doorbell for news. The caller may sleep only if this returns true.
  bool try_sleep();

  /// Neither this nor the ledger has anything to do before then.
  time_point next_wakeup() const { return std::min(ledger_.next_wakeup(), wakeup_); }

  /// Makes the next `poll` look at the spares, which it otherwise does only while they have work.
  void tend_spares() { tending_ = true; }

private:
  struct connection {
    rank_id rank = no_rank;
    generation_id generation = 0;
    std::unique_ptr<link> worker;
    std::set<arena_id> mapped{};
    /// What it has been told to drop and has not confirmed, with the owners.
    std::map<arena_id, rank_id> dropping{};
    /// Waits until the memory of the arenas that the rank has dropped is free.
    std::optional<create_arena> deferred{};
    /// Whoever still maps one of them then is killed.
    time_point deferred_until = never;
  };

  struct kept_module {
    shared_fd file;
    bool warm = false;
  };

  void send(rank_id rank, const command& what, byte_view tail) override;
  void transfer(rank_id rank, const step& what, const payload& data) override;
  void kill(rank_id rank, epitaph why) override;
  void entrust(rank_id rank, bool user_code) override;
  std::uint64_t last_taken(rank_id rank) const override;

  template <class F>
  static void guarded(connection& to, F use);
  template <class F>
  void for_each_connection(F visit);

  bool flush();
  void receive_from(connection& from);
  bool poll_spares();
  void detach(connection& from);
  bool notice_exits();

  void keep_arena(connection& from, delivery<report>& news);
  void map(rank_id rank, arena_id arena);
  static void map_into(connection& to, const arena_keeper::kept& arena);
  void drop(arena_id arena);
  void create_when_free(connection& in);

  void offer_modules(connection& to);
  void instruct(connection& to, opcode code, module_id module);

  connection& current(rank_id rank) { return ranks_[static_cast<std::size_t>(rank)]; }

  duration fence_grace_;
  time_point wakeup_ = never;
  runtime::ledger ledger_;
  arena_keeper arenas_;
  std::map<module_id, kept_module> modules_;
  module_id last_module_ = 0;
  std::vector<connection> ranks_;
  std::vector<connection> spares_;
  /// Workers that are lost and not yet reaped.
  std::vector<connection> dying_;
  bool asleep_ = false;
  /// Commands wait for a flush, which then comes before all else.
  bool sent_ = false;
  bool tending_ = false;
};

} // namespace regroup::runtime
