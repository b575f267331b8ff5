#include "tools/bench/remote.hpp"

#include "tools/bench/workload.hpp"
#include "tools/code/scratch_folder.hpp"

#include <regroup/node.hpp>

#include <list>
#include <random>

namespace regroup::bench {
namespace {

class two_nodes {
public:
  two_nodes(const config& settings, const placement& where)
      : settings_{together(settings, where, 2, engine_kind::automatic)} {
    settings_.certs = certs_.path();
    if (const auto problem = make_certificates(settings_.certs))
      throw request_failed{*problem};
    const node_config each{.listen = "127.0.0.1:0",
                           .certs = settings_.certs,
                           .worker_path = std::exchange(settings_.worker_path, {}),
                           .worker_environment = std::exchange(settings_.worker_environment, {})};
    while (nodes_.size() < 2)
      settings_.nodes.push_back(nodes_.emplace_back(each).address());
    settings_.isolation = isolation_kind::process;
  }

  const config& settings() const { return settings_; }

private:
  code::scratch_folder certs_;
  config settings_;
  std::list<node> nodes_;
};

timer bare_engine(const placement& where, std::size_t bytes) {
  return where.backend == backend_kind::cuda
             ? by_hand("nccl", {bytes, 0, gpu_of(where), gpu_of(where)})
             : by_hand("gloo", {bytes});
}

} // namespace

rows remote_small(const config& settings, const placement& where) {
  constexpr std::size_t bytes = 4096;
  // About what the command for one rank takes.
  constexpr std::size_t message_bytes = 160;
  const auto engine = bare_engine(where, bytes);
  const auto round_trip = by_hand("round_trip", {message_bytes});
  const two_nodes cluster{settings, where};
  cli::running_world world{cluster.settings()};
  const workload work{world.client(), {dtype::f32, bytes}};
  world.await_spares();
  times trips;
  const auto engine_and_trips = [&](std::size_t count) {
    std::ranges::copy(round_trip(count), std::back_inserter(trips));
    return engine(count);
  };
  const auto [own, bare] = take_turns(one_by_one(world, work.requests()), engine_and_trips, 10,
                                      where.backend == backend_kind::cuda ? 50 : 200);
  work.verify();
  return {{"remote_small", "us", median(own), median(trips) + median(bare)},
          {"remote_control", "us", median(own) - median(bare), median(trips)}};
}

rows remote_large(const config& settings, const placement& where) {
  constexpr std::size_t bytes = std::size_t{64} << 20U;
  const auto engine = bare_engine(where, bytes);
  const two_nodes cluster{settings, where};
  cli::running_world world{cluster.settings()};
  const workload work{world.client(), {dtype::f32, bytes}};
  world.await_spares();
  const auto both = take_turns(one_by_one(world, work.requests()), engine, 10, 5);
  work.verify();
  const auto& client = world.client();
  const auto source = client.call(allocate_host{0, dtype::u64, bytes / 8});
  std::ranges::generate(source.as<std::uint64_t>(), std::mt19937_64{std::random_device{}()});
  const copy up{source, client.call(allocate{0, dtype::u64, bytes / 8})};
  return {time_row("remote_large", both),
          {"remote_upload", "GB/s", bytes / 1e3 / median(time_each(world, {up}, 5))}};
}

} // namespace regroup::bench
