#pragma once

#include "runtime/link/instruction.hpp"
#include "runtime/link/link.hpp"
#include "runtime/pool/worker_pool.hpp"

#include <regroup/machine.hpp>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

namespace regroup::runtime {

/// Owns the links to the workers on this machine, their arenas and their modules. Commands go out
/// over links, and reports and deaths come back. Spares are sent the arenas that their rank's
/// worker maps, and the modules that have loaded. The ledger knows only of those on standby.
class local_workers final : public worker_pool, private actor_pool {
public:
  /// The pool has the ranks from `first` on.
  local_workers(rank_id first, int ranks, const config& settings);

  /// This call comes before all other calls.
  void report_to(worker_sink& news) { news_ = &news; }

  /// This call comes before the first worker.
  void know_placement(const placement& where) {
    gpus_ = where.gpus;
    keeps_standby_ = where.standby;
  }

  /// `ask` is to have the rank attach the spare with that `link::serial`.
  void promote_by(std::function<void(rank_id, std::uint64_t)> ask) { promote_ = std::move(ask); }

  /// Gives up the memory of all ranks on this one's GPU, and ends their workers. Their next workers
  /// make the arenas anew.
  void lose_device(rank_id rank, const std::string& cause);

  /// Makes `worker`, which may be one of its spares, the rank's current one. A worker that the rank
  /// still has is killed, unless it `retires`.
  void attach(rank_id rank, generation_id generation, std::unique_ptr<link> worker, bool retires);
  void add_spare(rank_id rank, std::unique_ptr<link> worker);

  /// Returns 0 while the rank has no worker.
  generation_id generation_of(rank_id rank) const { return current(rank).generation; }

  void send(rank_id rank, const command& what, byte_view tail) override;
  void transfer(rank_id rank, const work_item& what, const payload& data) override;
  void send_to(worker_id worker, const command& what, byte_view tail) override;
  void transfer_to(worker_id worker, const work_item& what, const payload& data);
  void kill(worker_id worker, exit_cause why) override;
  void promote(worker_id standby) override;
  void entrust(worker_id worker, bool user_code) override;
  std::uint64_t last_taken(worker_id worker) const override;
  bool has_gates() const override { return true; }
  bool close_gate(worker_id worker, const ticket& which) override;

  bool poll(time_point now) override;
  bool try_sleep(time_point now, bool expected) override;
  void look_around() override { tending_ = true; }
  time_point next_wakeup() const override { return wakeup_; }
  bool awaits_exit() const override { return !dying_.empty(); }
  memory_reading device_memory(rank_id rank) const override;
  int spares(rank_id rank) const override;
  const arena_keeper& arenas() const override { return arenas_; }

  void add_module(module_id module, module_kind kind, std::string_view contents) override;
  void warm_module(module_id module) override;
  void drop_module(module_id module) override;
  actor_pool* actors() override { return this; }

private:
  /// One worker of each of an actor's ranks belongs to a group, and they meet in its file.
  struct process_group {
    std::uint64_t id = 0;
    shared_fd file;
  };

  struct connection {
    rank_id rank = no_rank;
    generation_id generation = 0;
    std::unique_ptr<link> worker;
    std::set<arena_id> mapped{};
    /// The arenas that the worker has been told to drop and has not confirmed, with the owners.
    std::map<arena_id, rank_id> dropping{};
    /// The arena that the worker is to create. That is deferred until the memory of those that the
    /// rank has dropped is free.
    create_arena growing{};
    /// Whoever still maps one of the dropped arenas at this time is killed.
    time_point deferred_until = never;
    bool deferred = false;
    /// Whether the ledger has heard that the worker is ready.
    bool announced = false;
    /// Until it is announced the worker restores lost arenas, and it must have done so by this
    /// time.
    time_point restore_by = never;
    /// The loads and unloads that the worker has not answered, and the modules that it has failed
    /// to load.
    unsigned instructions = 0;
    std::set<std::uint32_t> unloaded{};

    std::shared_ptr<const process_group> group{};
    /// Whether the ledger counts this spare among the standby set.
    bool on_standby = false;
    /// Whether this spare needs a group before it can load all modules.
    bool lacks_group = false;

    bool warm() const { return instructions == 0 && unloaded.empty() && !lacks_group; }
    worker_id as_standby() const { return {rank, first_standby + worker->serial()}; }
    bool is(worker_id id) const {
      return worker && id.rank == rank &&
             (is_standby(id) ? id == as_standby() : id.generation == generation && announced);
    }
  };

  struct kept_module {
    offer_module offer;
    std::string text{};
    shared_fd file{};
    bool warm = false;
    /// Only an actor has these. Any other module is for all ranks.
    std::vector<rank_id> ranks{};
    bool together = false;
    std::vector<std::pair<buffer_wish, arena_id>> buffers{};

    bool is_for(rank_id rank) const {
      return ranks.empty() || std::ranges::count(ranks, rank) != 0;
    }
  };

  /// A loss that the ledger has not heard of yet.
  struct lost_gpu {
    std::vector<rank_id> ranks;
    std::string cause;

    bool has(rank_id rank) const { return std::ranges::count(ranks, rank) != 0; }
  };

  /// Uses a link, if there is one. A worker that has written garbage there is killed.
  template <class F>
  static void guarded(connection& to, F use) {
    if (!to.worker)
      return;
    try {
      use(*to.worker);
    } catch (const link_corrupt& error) {
      to.worker->kill(
          {std::string{"it corrupted its link: "} + error.what(), fault_reason::garbled});
    }
  }

  /// Visits the workers that may hold requests.
  template <class F>
  void for_each_serving(F visit) {
    std::ranges::for_each(retired_, visit);
    std::ranges::for_each(ranks_, visit);
  }

  template <class F>
  void for_each_connection(F visit) {
    for (auto* all : {&ranks_, &retired_, &spares_, &dying_})
      std::ranges::for_each(*all, visit);
  }

  // These are defined in local_workers.cpp.
  bool flush();
  void receive_from(connection& from);
  void pass_on(connection& from, delivery<report>& news);
  bool poll_serving(connection& each);
  bool poll_spares(time_point now);
  void choose_standby();
  void set_aside(connection& from);
  void follow_deaths(std::size_t first);
  void detach(connection& from);
  bool notice_exits();

  // These are defined in local_workers_memory.cpp.
  void keep_arena(connection& from, delivery<report>& news);
  void map(rank_id rank, arena_id arena);
  static void map_into(connection& to, const arena_keeper::kept& arena);
  void lend_again(connection& to, arena_id arena);
  void drop(arena_id arena);
  void seal(arena_id arena);
  static void abandon_growth(connection& retired);
  void create_when_free(connection& in, time_point now);
  void report_losses();
  bool is_being_lost(rank_id rank) const;
  void restore_or_announce(connection& next);
  void watch_restoring(connection& each, time_point now);
  void take_restored(connection& from, delivery<report>& news);
  void dismiss_spares_beside(rank_id rank);

  // These are defined in local_workers_code.cpp.
  void keep_module(kept_module next);
  void offer(connection& to, const kept_module& kept);
  void load_in_spare(connection& spare, const kept_module& kept);
  void offer_modules(connection& to);
  void instruct(connection& to, opcode code, module_id module);
  static bool take_own_report(connection& from, const report& what, std::string_view tail);

  // These are defined in local_workers_actors.cpp.
  void add_actor(module_id actor, std::span<const rank_id> ranks, bool together, bool restored,
                 std::string_view image) override;
  time_point call_due() const override;
  std::vector<buffer_wish> take_wishes() override { return std::exchange(wishes_, {}); }
  void offer_buffer(const buffer_wish& wish, arena_id arena) override;
  void refuse_buffer(const buffer_wish& wish, const failure& why) override;
  void give_buffer(connection& to, const buffer_wish& wish, arena_id arena);
  std::span<const rank_id> partners_of(rank_id rank) const;
  std::shared_ptr<const process_group> make_group();
  static void join(connection& worker, std::shared_ptr<const process_group> group);
  void seat(connection& next);
  void group_spares();
  void end_group(const std::shared_ptr<const process_group>& group, rank_id ended);

  /// Returns null if the worker has been lost.
  template <class Self>
  static auto find(Self& self, worker_id id) -> decltype(self.ranks_.data()) {
    if (auto& serving = self.current(id.rank); serving.is(id))
      return &serving;
    for (auto* all : {&self.retired_, &self.spares_}) {
      const auto found = std::ranges::find_if(*all, [&](auto& each) { return each.is(id); });
      if (found != all->end())
        return &*found;
    }
    return nullptr;
  }

  connection& current(rank_id rank) { return ranks_[static_cast<std::size_t>(rank - first_)]; }
  const connection& current(rank_id rank) const {
    return ranks_[static_cast<std::size_t>(rank - first_)];
  }

  rank_id first_;
  worker_sink* news_ = nullptr;
  duration fence_grace_;
  duration start_limit_;
  time_point wakeup_ = never;
  arena_keeper arenas_;
  std::map<module_id, kept_module> modules_;
  std::vector<buffer_wish> wishes_;
  std::uint64_t last_group_ = 0;
  std::vector<connection> ranks_;
  /// Workers that finish what they hold, while another is their rank's.
  std::vector<connection> retired_;
  std::vector<connection> spares_;
  bool keeps_standby_ = false;
  std::function<void(rank_id, std::uint64_t)> promote_;
  /// Workers that are lost and not yet reaped.
  std::vector<connection> dying_;
  /// Each rank's GPU, and the ranks that have had no worker since theirs was lost.
  std::vector<gpu_info> gpus_;
  std::set<rank_id> bare_;
  std::vector<lost_gpu> losses_;
  bool asleep_ = false;
  /// Whether commands wait for a flush, which then comes before all else.
  bool sent_ = false;
  bool tending_ = false;
};

} // namespace regroup::runtime
