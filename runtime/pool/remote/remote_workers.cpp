#include "runtime/pool/remote/remote_workers.hpp"

#include "runtime/base/network.hpp"
#include "runtime/base/overloaded.hpp"
#include "runtime/base/text.hpp"
#include "runtime/pool/injector.hpp"
#include "runtime/pool/placement.hpp"

#include <fmt/core.h>

namespace regroup::remote {

remote_workers::remote_workers(const config& settings,
                               std::span<const std::shared_ptr<node_connection>> to_nodes,
                               runtime::worker_host& host, runtime::rank_observer world)
    : settings_{settings}, host_{host}, world_{std::move(world)},
      start_by_{runtime::later(std::chrono::steady_clock::now(), settings.start_limit)},
      nodes_(to_nodes.size()) {
  for (std::size_t i = 0; i < to_nodes.size(); ++i) {
    auto& node = nodes_[i];
    node.channel = to_nodes[i];
    node.ranks = runtime::ranks_on(settings, i);
    node.status.address = settings.nodes[i];
  }
  if (settings.faults)
    settings.faults->wake_with(host.bell());
}

void remote_workers::report_to(runtime::rank_sink& ledger) {
  ledger_ = &ledger;
  for (auto& node : nodes_) {
    for (const auto rank : node.ranks)
      ranks_.push_back({&node, {rank, ledger, host_arenas_, node.out}, {.rank = rank}});
  }
}

std::vector<node_status> remote_workers::describe() const {
  std::vector<node_status> all(nodes_.size());
  std::ranges::transform(nodes_, all.begin(), &node_state::status);
  return all;
}

void remote_workers::tell(const device_command& command) {
  auto& rank = at(command.rank);
  rank.to_revive |=
      command.what == device_command::kind::revive && rank.device.state == device_state::down;
  if (rank.node->serving)
    rank.node->out.add(world_record{command});
}

void remote_workers::send(rank_id rank, const runtime::command& what, runtime::byte_view tail) {
  mirror_faults(*at(rank).node);
  at(rank).workers.send(what, tail);
}

void remote_workers::transfer(rank_id rank, const runtime::work_item& what,
                              const runtime::payload& data) {
  at(rank).workers.transfer(what, data);
}

void remote_workers::send_to(worker_id worker, const runtime::command& what,
                             runtime::byte_view tail) {
  auto& node = *at(worker.rank).node;
  mirror_faults(node);
  node.out.add(world_record{pass_command{worker, what, tail}});
}

void remote_workers::kill(worker_id worker, runtime::exit_cause why) {
  at(worker.rank).workers.kill(worker, std::move(why));
}

void remote_workers::promote(worker_id standby) {
  at(standby.rank).node->out.add(world_record{promote_worker{standby}});
}

void remote_workers::entrust(worker_id worker, bool user_code) {
  at(worker.rank).node->out.add(world_record{entrust_worker{worker, user_code}});
}

/// A node tells only of the current worker. A retired one has had time to take all.
std::uint64_t remote_workers::last_taken(worker_id worker) const {
  const auto& rank = at(worker.rank);
  return worker.generation < rank.device.generation ? ~std::uint64_t{0}
                                                    : rank.workers.last_gauges().last_taken;
}

runtime::memory_reading remote_workers::device_memory(rank_id rank) const {
  return at(rank).workers.last_gauges().memory;
}

/// A count from before the last load is of spares that lack that code.
int remote_workers::spares(rank_id rank) const {
  const auto& known = at(rank);
  return known.spares.warmed == known.node->warmed ? known.spares.spares : 0;
}

bool remote_workers::awaits_exit() const {
  return std::ranges::any_of(ranks_, [](const auto& rank) { return rank.workers.awaits_exit(); });
}

bool remote_workers::poll(time_point now) {
  now_ = now;
  bool moved = false;
  for (auto& node : nodes_) {
    for (const auto& arrival : node.channel->take()) {
      std::visit(
          runtime::overloaded{[&](const node_connection::opened& what) { greet(node, what); },
                              [&](const std::string& batch) { read(node, batch); },
                              [&](const node_connection::broken& why) { lose(node, why); }},
          arrival);
      moved = true;
    }
    mirror_faults(node);
  }
  for (auto& rank : ranks_)
    moved |= rank.workers.poll();
  for (auto& node : nodes_)
    moved |= node.out.flush();
  if (now >= start_by_) {
    start_by_ = runtime::never;
    const auto& late =
        std::ranges::find(nodes_, false, [](auto& n) { return n.status.connected; })->status;
    give_up(fmt::format("node {} was not reached within start_limit ({:g} s): {}", late.address,
                        runtime::seconds(settings_.start_limit),
                        late.problem.empty() ? "it has not answered" : late.problem));
  }
  return moved;
}

bool remote_workers::try_sleep(time_point now, bool /*expected*/) {
  return !poll(now) &&
         std::ranges::all_of(nodes_, [](const auto& node) { return node.channel->try_sleep(); });
}

void remote_workers::greet(node_state& node, const node_connection::opened& arrived) {
  node.out.flush(); // this is dropped: it was for the last incarnation
  node.connection = arrived.connection;
  node.out.add(world_record{session_settings{
      settings_.name,
      arrived.address,
      {settings_.node_timeout, settings_.start_limit, settings_.fence_grace, settings_.stop_grace,
       settings_.restart_window, settings_.revive_after, settings_.max_restarts, settings_.ranks},
      runtime::needs_probe(settings_),
      settings_.log != nullptr,
      settings_.faults != nullptr}});
}

void remote_workers::read(node_state& node, std::string_view batch) try {
  const runtime::overloaded take{
      [&](const inspected& found) { admit(node, found); },
      [&](const session_ended& why) { lose(node, {runtime::one_line(why.cause), why.refused}); },
      [&](const gauges& seen) { at(node, seen.rank).workers.take(seen); },
      [&](const spare_count& counted) {
        at(node, counted.rank).spares = counted;
        announce(at(counted.rank));
      },
      [&](const memory_lost& loss) {
        for (const auto rank : loss.ranks) {
          if (at(node, rank).workers.has_workers())
            throw runtime::link_corrupt{"a rank's memory is lost, but not its workers"};
        }
        ledger_->node_lost(loss.ranks, loss.cause);
      },
      [&](const library_found& found) {
        if (modules_.contains(found.module))
          node.stamps[found.module] = found.stamp;
      },
      [&](const fault_struck& struck) {
        if (settings_.faults)
          fault_mirror::take(settings_.faults->board(), struck);
        host_.bell()->ring();
      },
      [&](const device_status& now) { follow(at(node, now.rank), now); },
      [&](const event& fault) {
        at(node, fault.rank);
        pass_on(fault);
      },
      [&](const log_record& printed) {
        host_.log().write(printed.level, printed.rank, printed.text, printed.from_worker);
      },
      [&](const auto& of_worker) { at(node, of_worker.from.rank).workers.take(of_worker); },
  };
  batch_reader{batch}.for_each<node_record>([&](const auto& record) {
    if (node.connection != 0)
      take(record);
  });
} catch (const runtime::link_corrupt& error) {
  lose(node, {fmt::format("it sent garbage: {}", error.what())});
}

remote_workers::rank_state& remote_workers::at(const node_state& node, rank_id rank) {
  if (!node.serving || rank < node.ranks.front() || rank > node.ranks.back())
    throw runtime::link_corrupt{"a record names a rank that the node does not have"};
  return at(rank);
}

void remote_workers::admit(node_state& node, const inspected& found) {
  if (std::exchange(node.status.connected, true))
    throw runtime::link_corrupt{"it has introduced itself twice"};
  node.status.problem.clear();
  node.status.machine = found.machine;
  node.interface = found.address;
  node.network = found.network;
  note(node, log_level::info,
       fmt::format("is connected, as incarnation {}", ++node.status.incarnation));
  if (placement_)
    start(node);
  else if (std::ranges::all_of(nodes_, [](const auto& each) { return each.status.connected; }))
    place();
}

void remote_workers::place() {
  start_by_ = runtime::never;
  std::vector<machine_info> machines(nodes_.size());
  std::ranges::transform(nodes_, machines.begin(), [](auto& node) { return node.status.machine; });
  const auto outcome = runtime::place_on_nodes(settings_, machines);
  if (const auto* problem = std::get_if<failure>(&outcome)) {
    give_up(problem->cause);
    return;
  }
  if (auto problem = check_reachable()) {
    give_up(std::move(*problem));
    return;
  }
  world_.placed(placement_.emplace(std::get<placement>(outcome)));
  for (auto& node : nodes_)
    start(node);
}

/// Debian resolves a machine's own name to 127.0.1.1, so a world that runs beside a node and names
/// it so reaches it on loopback.
std::optional<std::string> remote_workers::check_reachable() const {
  for (const auto& node : nodes_) {
    const auto elsewhere = std::ranges::find_if(
        nodes_, [&](const node_state& other) { return other.network != node.network; });
    if (runtime::is_loopback(node.interface) && elsewhere != nodes_.end())
      return fmt::format("node {} has NCCL and Gloo on loopback, where node {} cannot reach it: "
                         "start it with --interface, or name it by an address that the others "
                         "reach",
                         node.status.address, elsewhere->status.address);
  }
  return std::nullopt;
}

/// A team that has shrunk must not grow behind its clients' backs, so there they have to ask.
void remote_workers::start(node_state& node) {
  node.serving = true;
  node.faults = {};
  node.warmed = 0;
  mirror_faults(node);
  start_ranks given{placement_.value(), {}};
  for (const auto id : node.ranks) {
    auto next = at(id).device;
    if (settings_.on_rank_loss == loss_policy::fail || at(id).to_revive) {
      next.state = device_state::starting;
      next.down_cause.clear();
    }
    follow(at(id), given.ranks.emplace_back(next));
  }
  node.out.add(world_record{std::move(given)});
  for (const auto& [module, kept] : modules_)
    send_module(node, module);
}

void remote_workers::follow(rank_state& rank, const device_status& now) {
  const bool was_down = std::exchange(rank.device, now).state == device_state::down;
  announce(rank);
  if (now.state != device_state::down) {
    rank.to_revive = false;
    ledger_->rank_revived(now.rank);
  } else if (!was_down) {
    ledger_->rank_down(now.rank, now.down_cause);
  }
}

void remote_workers::announce(rank_state& rank) const {
  rank.device.spares = spares(rank.device.rank);
  world_.device_changed(rank.device);
}

void remote_workers::lose(node_state& node, const node_connection::broken& why) {
  const auto& address = node.status.address;
  node.channel->hang_up(std::exchange(node.connection, 0), why);
  node.status.connected = false;
  const bool known = std::exchange(node.status.problem, why.cause) == why.cause;
  if (why.refused && (!placement_ || at(node.ranks.front()).device.generation == 0))
    give_up(fmt::format("node {}: {}", address, why.cause));
  else if (!node.serving && !known)
    note(node, log_level::info, "cannot be reached yet: " + why.cause);
  if (!std::exchange(node.serving, false))
    return;

  note(node, log_level::error, "is lost, as " + why.cause);
  const auto cause = fmt::format("its node {} was lost, as {}", address, why.cause);
  for (const auto id : node.ranks) {
    auto& device = at(id).device;
    pass_on({.rank = id,
             .generation = device.state == device_state::up ? device.generation : 0,
             .reason = fault_reason::node_lost,
             .cause = cause});
    device = {id, device_state::down, device.generation, 0, device.restarts, cause, 0, cause};
    at(id).spares = {};
    world_.device_changed(device);
    at(id).workers.wipe();
  }
  ledger_->node_lost(node.ranks, cause);
}

/// Faults are mirrored before any command, so that one which was armed before a request is there
/// before it.
void remote_workers::mirror_faults(node_state& node) {
  if (settings_.faults && node.serving)
    node.faults.send_posts(settings_.faults->board(), node.ranks.front(), node.ranks.back(),
                           node.out);
}

void remote_workers::add_module(runtime::module_id module, runtime::module_kind kind,
                                std::string_view contents) {
  modules_[module] = {kind, std::string{contents}};
  for (auto& node : nodes_) {
    if (node.serving)
      send_module(node, module);
  }
}

void remote_workers::send_module(node_state& node, runtime::module_id module) {
  const auto& kept = modules_.at(module);
  auto rest = runtime::bytes_of(kept.contents);
  for (bool last = false; !last;) {
    const auto part = rest.first(std::min(rest.size(), piece_bytes));
    rest = rest.subspan(part.size());
    last = rest.empty();
    node.out.add(world_record{module_part{module, kept.kind, node.stamps[module], part, last}});
  }
  if (kept.warm)
    warm(node, module);
}

void remote_workers::warm(node_state& node, runtime::module_id module) {
  node.out.add(world_record{module_warmed{module}});
  ++node.warmed;
}

void remote_workers::warm_module(runtime::module_id module) {
  modules_.at(module).warm = true;
  for (auto& node : nodes_) {
    if (node.serving)
      warm(node, module);
  }
}

void remote_workers::drop_module(runtime::module_id module) {
  modules_.erase(module);
  for (auto& node : nodes_) {
    node.stamps.erase(module);
    if (node.serving)
      node.out.add(world_record{module_dropped{module}});
  }
}

void remote_workers::pass_on(event fault) const {
  fault.time = now_;
  world_.fault(fault);
}

void remote_workers::note(const node_state& node, log_level level, std::string_view what) {
  const auto& address = node.status.address;
  host_.log().write(level, no_rank, fmt::format("node {} {}", address, what), false, address);
}

void remote_workers::give_up(std::string cause) const {
  world_.cannot_start({errc::start_failed, no_rank, std::move(cause)});
}

} // namespace regroup::remote
