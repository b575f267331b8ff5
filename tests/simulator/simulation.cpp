#include "tests/simulator/simulation.hpp"

#include "tests/simulator/client.hpp"
#include "tests/simulator/trial.hpp"

#include <fmt/core.h>

#include <numeric>

namespace regroup::sim {
namespace {

using namespace std::chrono_literals;
using chaos::below;

config random_settings(std::mt19937_64& random) {
  config settings{.ranks = 1 + static_cast<int>(below(random, 5))};
  const auto layout = below(random, 4);
  settings.backend = layout < 2 ? backend_kind::cuda : backend_kind::host;
  settings.engine = layout % 2 == 0
                        ? engine_kind::direct
                        : std::array{engine_kind::nccl, engine_kind::gloo}.at(layout / 2);
  settings.on_rank_loss = below(random, 2) == 0 ? loss_policy::shrink : loss_policy::fail;
  settings.recovery = below(random, 2) == 0 ? recovery_policy::standby : recovery_policy::rebuild;
  settings.max_replays = static_cast<int>(below(random, 6));
  settings.scratch_limit = 256 * (1 + below(random, 4));
  settings.memory_limit = settings.host_buffer_limit = settings.max_staged_bytes = 8 * runtime::mib;
  if (below(random, 8) == 0)
    settings.scratch_limit = runtime::gib;
  settings.flight_records = 8;
  settings.arena_idle_limit = below(random, 2) == 0 ? 3ms : 10s;
  // Only their number matters here.
  const auto most_nodes = settings.engine == engine_kind::direct ? 1 : settings.ranks;
  if (below(random, 3) == 0)
    settings.nodes.resize(1 + below(random, static_cast<std::size_t>(most_nodes)));
  return settings;
}

void storm(client& user, hardware& shared) {
  // Each seed has weather of its own.
  const auto fault_odds = std::size_t{8} << below(shared.random, 5);
  const auto request_odds = std::size_t{4} << below(shared.random, 4);
  const auto cancel_odds = std::size_t{16} << (2 * below(shared.random, 4));
  for (int step = 0; step < 1500; ++step) {
    if (shared.one_in(cancel_odds))
      user.cancel_in_flight();
    if (shared.one_in(request_odds))
      user.send_random();
    user.check();
    if (shared.one_in(fault_odds))
      user.machine().strike();
    if (shared.one_in(16))
      user.machine().pass(shared.one_in(64) ? duration{100s} : duration{1ms});
    if (shared.one_in(8))
      user.serve_lease();
    user.machine().move();
    user.check();
  }
}

/// Each trial has a world of its own, and so other memory.
void run_a_trial(config settings, hardware& shared) {
  hardware other{std::mt19937_64{shared.random()}};
  settings.max_replays += 1;
  settings.scratch_limit = 768;
  settings.memory_limit = 0;
  if (shared.one_in(2)) {
    try_seals(settings, other);
  } else {
    settings.nodes.clear();
    try_actor(settings, other);
  }
  shared.marks.merge(other.marks);
}

} // namespace

summary simulate(std::uint64_t seed) try {
  hardware shared{std::mt19937_64{seed}};
  const auto settings = random_settings(shared.random);
  shared.small_arenas = shared.one_in(4);
  client user{settings, shared, 5 + below(shared.random, 4)};
  shared.stormy = true;
  storm(user, shared);
  user.machine().calm_down();
  user.drain();
  user.machine().thaw();
  user.drain();
  user.read_all();
  user.demand_success(8);
  if (shared.one_in(8)) {
    user.weather_outage();
    user.await_spares();
  }
  if (settings.max_replays != 0) {
    user.outrun_the_dead();
    user.spare_bystanders();
  }
  user.read_all();
  if (shared.one_in(4))
    user.cross_joins();
  user.release_all();
  if (shared.one_in(2))
    run_a_trial(settings, shared);
  return {user.machine().trace, shared.marks};
} catch (const std::exception& error) {
  throw violation{fmt::format("seed {}: {}", seed, error.what())};
}

double messages_per_request(int ranks, engine_kind engine) {
  constexpr int requests = 4;
  hardware shared{std::mt19937_64{static_cast<std::uint64_t>(ranks)}};
  client user{{.ranks = ranks, .backend = backend_kind::cuda, .engine = engine}, shared, 2};
  chaos::action sum{chaos::verb::all_reduce, std::vector<rank_id>(static_cast<std::size_t>(ranks))};
  std::iota(sum.ranks.begin(), sum.ranks.end(), 0);
  sum.block = 2;
  for (const auto rank : sum.ranks)
    user.send(chaos::upload_all(shared.random, rank, 0, sum.block));
  user.drain();
  const auto before = user.machine().messages;
  for (int i = 0; i < requests; ++i)
    user.send(sum);
  user.machine().kill_worker(0);
  user.drain();
  const auto spent = user.machine().messages - before;
  user.read_all();
  if (shared.marks["a replay"] == 0 || shared.marks["a failure"] != 0)
    throw violation{"the kill was missed, or was not absorbed"};
  return static_cast<double>(spent) / requests;
}

} // namespace regroup::sim
