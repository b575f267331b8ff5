#pragma once

#include "runtime/pool/rank_observer.hpp"
#include "runtime/pool/remote/fault_mirror.hpp"
#include "runtime/pool/remote/node_connection.hpp"
#include "runtime/pool/remote/remote_rank.hpp"
#include "runtime/pool/worker_host.hpp"

namespace regroup::remote {

/// Owns what a world knows of its workers on nodes. It places the ranks once every node has
/// answered, gathers the commands for each node into one batch a turn, and writes off a node whose
/// connection breaks.
class remote_workers final : public runtime::worker_pool {
public:
  /// `to_nodes` has one connection for each of `config::nodes`.
  remote_workers(const config& settings, std::span<const std::shared_ptr<node_connection>> to_nodes,
                 runtime::worker_host& host, runtime::rank_observer world);

  /// This comes before all other calls.
  void report_to(runtime::rank_sink& ledger);

  std::vector<node_status> describe() const;

  /// A command to revive waits for a node that is away.
  void tell(const device_command& command);

  void send(rank_id rank, const runtime::command& what, runtime::byte_view tail) override;
  void transfer(rank_id rank, const runtime::work_item& what,
                const runtime::payload& data) override;
  void send_to(worker_id worker, const runtime::command& what, runtime::byte_view tail) override;
  void kill(worker_id worker, runtime::exit_cause why) override;
  void promote(worker_id standby) override;
  void entrust(worker_id worker, bool user_code) override;
  std::uint64_t last_taken(worker_id worker) const override;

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
    std::shared_ptr<node_connection> channel;
    std::vector<rank_id> ranks;
    node_status status;
    /// The connection's number is 0 while the node is not connected.
    std::uint64_t connection = 0;
    /// Whether the node has been given its ranks.
    bool serving = false;
    /// Where the node's NCCL and Gloo are, as in `inspected`.
    std::string interface{};
    std::string network{};
    /// How many `module_warmed` this incarnation has been sent.
    std::uint64_t warmed = 0;
    fault_mirror faults{};
    std::map<runtime::module_id, std::uint64_t> stamps{};
    batch_writer out{[this](std::string batch) { channel->send(connection, std::move(batch)); }};
  };

  struct rank_state {
    node_state* node;
    remote_rank workers;
    device_status device;
    bool to_revive = false;
    spare_count spares{};
  };

  /// A module is kept for nodes that come back.
  struct kept_module {
    runtime::module_kind kind;
    std::string contents;
    bool warm = false;
  };

  void greet(node_state& node, const node_connection::opened& arrived);
  void read(node_state& node, std::string_view batch);
  void lose(node_state& node, const node_connection::broken& why);
  void admit(node_state& node, const inspected& found);
  void place();
  std::optional<std::string> check_reachable() const;
  void start(node_state& node);
  void follow(rank_state& rank, const device_status& now);
  void announce(rank_state& rank) const;
  static void warm(node_state& node, runtime::module_id module);
  void mirror_faults(node_state& node);
  void send_module(node_state& node, runtime::module_id module);
  void pass_on(event fault) const;
  void note(const node_state& node, log_level level, std::string_view what);
  void give_up(std::string cause) const;

  rank_state& at(rank_id rank) { return ranks_[static_cast<std::size_t>(rank)]; }
  const rank_state& at(rank_id rank) const { return ranks_[static_cast<std::size_t>(rank)]; }
  /// Throws `runtime::link_corrupt` unless the node has that rank.
  rank_state& at(const node_state& node, rank_id rank);

  config settings_;
  runtime::rank_sink* ledger_ = nullptr;
  runtime::worker_host& host_;
  runtime::rank_observer world_;
  time_point now_{};
  std::optional<placement> placement_;
  time_point start_by_;
  runtime::arena_keeper host_arenas_;
  std::map<runtime::module_id, kept_module> modules_;
  std::deque<node_state> nodes_;
  std::vector<rank_state> ranks_;
};

} // namespace regroup::remote
