#include "actors/remote/caf_node_connection.hpp"
#include "actors/world_ranks.hpp"
#include "runtime/pool/remote/remote_workers.hpp"

namespace regroup::actors {
namespace {

/// Owns the connections, the pool and the device proxies of a world whose ranks are on nodes.
class node_ranks final : public world_ranks {
public:
  node_ranks(rank_context context, runtime::rank_observer world)
      : context_{std::move(context)}, world_{std::move(world)} {}

  runtime::worker_pool& open() override {
    const auto& settings = context_.settings;
    if (auto cause = remote::credentials{settings.certs, "world"}.check())
      throw request_failed{{errc::start_failed, no_rank, std::move(*cause)}};
    const auto wake = [parent = context_.parent] { notify<caf::actor>(parent, wake_up{}); };
    for (const auto& node : settings.nodes)
      connections_.push_back(std::make_shared<remote::caf_node_connection>(
          runtime::parse_address(node).value(), settings, wake));
    auto with_proxies = world_;
    with_proxies.device_changed = [this](const device_status& now) {
      world_.device_changed(now);
      auto& proxy = proxies_.at(static_cast<std::size_t>(now.rank));
      compat::post(proxy.actor, proxy.last = now);
    };
    const std::vector<std::shared_ptr<remote::node_connection>> to_nodes(connections_.begin(),
                                                                         connections_.end());
    workers_ = std::make_unique<remote::remote_workers>(settings, to_nodes, *context_.host,
                                                        std::move(with_proxies));
    return *workers_;
  }

  void start(runtime::rank_sink& ledger) override {
    workers_->report_to(ledger);
    for (rank_id rank = 0; rank < context_.settings.ranks; ++rank)
      spawn(proxies_.emplace_back(known_proxy{{}, {.rank = rank}}));
  }

  void take(const rank_news& news, time_point /*now*/) override {
    if (const auto* command = std::get_if<remote::device_command>(&news.what))
      workers_->tell(*command);
    else if (const auto* ended = std::get_if<device_ended>(&news.what))
      spawn(proxies_.at(static_cast<std::size_t>(ended->rank)));
  }

  device_actor device(rank_id rank) const override {
    return proxies_.at(static_cast<std::size_t>(rank)).actor;
  }

  std::vector<node_status> nodes() const override {
    return workers_ ? workers_->describe() : last_nodes_;
  }

  void stop(const failure& why) override {
    last_nodes_ = nodes();
    for (const auto& proxy : std::exchange(proxies_, {}))
      dismiss(proxy.actor, why);
    workers_.reset();
    std::ranges::for_each(connections_, &remote::caf_node_connection::finish);
  }

  bool stopped() const override {
    return std::ranges::all_of(connections_, &remote::caf_node_connection::ended);
  }

  void join() override { std::ranges::for_each(connections_, &remote::caf_node_connection::join); }

private:
  struct known_proxy {
    proxy_actor actor;
    device_status last;
  };

  void spawn(known_proxy& proxy) const {
    proxy.actor =
        spawn_device_proxy(context_.system, context_.parent, context_.settings.timeout, proxy.last);
    report_end_of(proxy.actor, proxy.last.rank, context_.parent);
  }

  rank_context context_;
  runtime::rank_observer world_;
  std::vector<std::shared_ptr<remote::caf_node_connection>> connections_;
  std::unique_ptr<remote::remote_workers> workers_;
  std::vector<known_proxy> proxies_;
  std::vector<node_status> last_nodes_;
};

} // namespace

std::shared_ptr<world_ranks> make_node_ranks(rank_context context, runtime::rank_observer world) {
  return std::make_shared<node_ranks>(std::move(context), std::move(world));
}

} // namespace regroup::actors
