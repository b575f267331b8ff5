#pragma once

#include "actors/remote/fault_mirror.hpp"
#include "actors/remote/line.hpp"
#include "actors/remote/remote_rank.hpp"
#include "runtime/process/machine.hpp"

namespace regroup::remote {

using lines = std::vector<std::shared_ptr<line>>;

/// A world's workers on nodes. It places the ranks once every node has answered, gathers the
/// commands for each node into one batch a turn, and writes off a node whose line breaks.
class fleet final : public runtime::workforce {
public:
  /// Hears of each thing before the ledger does, and so before any client. No call may call back.
  struct observer {
    std::function<void(const placement&)> placed;
    std::function<void(const device_status&)> device;
    std::function<void(const event&)> fault;
  };

  fleet(const config& settings, const lines& to_nodes, runtime::machine& host, observer world);

  /// Comes before all other calls.
  void report_to(runtime::ledger& books);

  /// Why the world cannot start, if it cannot.
  const std::optional<failure>& obstacle() const { return obstacle_; }
  std::vector<node_status> describe() const;

  /// A wish to revive waits for a node that is away.
  void tell(const device_wish& wish);

  void send(rank_id rank, const runtime::command& what, runtime::byte_view tail) override;
  void transfer(rank_id rank, const runtime::step& what, const runtime::payload& data) override;
  void kill(rank_id rank, runtime::epitaph why) override;
  void entrust(rank_id rank, bool user_code) override;
  std::uint64_t last_taken(rank_id rank) const override;

  bool poll(time_point now) override;
  bool try_sleep(time_point now, bool expected) override;
  time_point next_wakeup() const override { return start_by_; }
  bool awaits_exit() const override;
  runtime::memory_reading device_memory(rank_id rank) const override;
  int spares(rank_id rank) const override;
  const runtime::arena_keeper& arenas() const override { return host_arenas_; }

  void add_module(runtime::module_id module, runtime::module_kind kind,
                  std::string_view contents) override;
  void warm_module(runtime::module_id module) override;
  void drop_module(runtime::module_id module) override;

private:
  struct node_state {
    std::shared_ptr<line> wire;
    std::vector<rank_id> ranks;
    node_status status;
    /// 0 while the line is down.
    std::uint64_t connection = 0;
    /// It has been given its ranks.
    bool serving = false;
    /// Where its NCCL and Gloo are, as in `inspected`.
    std::string interface{};
    std::string network{};
    /// How many `module_warmed` this incarnation has been sent.
    std::uint64_t warmed = 0;
    fault_mirror faults{};
    std::map<runtime::module_id, std::uint64_t> stamps{};
    batch_writer out{[this](std::string batch) { wire->send(connection, std::move(batch)); }};
  };

  struct rank_state {
    node_state* node;
    remote_rank workers;
    device_status device;
    bool to_revive = false;
    spare_count spares{};
  };

  /// Kept for nodes that come back.
  struct kept_module {
    runtime::module_kind kind;
    std::string contents;
    bool warm = false;
  };

  void greet(node_state& node, const line::opened& arrived);
  void read(node_state& node, std::string_view batch);
  void lose(node_state& node, const line::broken& why);
  void admit(node_state& node, const inspected& found);
  void place();
  std::optional<std::string> check_reachable() const;
  void start(node_state& node);
  void follow(rank_state& rank, const device_status& now);
  void announce(rank_state& rank) const;
  static void warm(node_state& node, runtime::module_id module);
  void mirror_faults(node_state& node);
  void send_module(node_state& node, runtime::module_id module);
  void pass_on(event fault);
  void note(const node_state& node, log_level level, std::string_view what);
  void give_up(std::string cause, rank_id rank = no_rank);

  rank_state& at(rank_id rank) { return ranks_[static_cast<std::size_t>(rank)]; }
  const rank_state& at(rank_id rank) const { return ranks_[static_cast<std::size_t>(rank)]; }
  /// Throws `runtime::link_corrupt` unless the node has that rank.
  rank_state& at(const node_state& node, rank_id rank);

  config settings_;
  runtime::ledger* books_ = nullptr;
  runtime::machine& host_;
  observer world_;
  std::optional<placement> placement_;
  time_point start_by_;
  runtime::arena_keeper host_arenas_;
  std::map<runtime::module_id, kept_module> modules_;
  std::deque<node_state> nodes_;
  std::vector<rank_state> ranks_;
  std::optional<failure> obstacle_;
};

} // namespace regroup::remote
