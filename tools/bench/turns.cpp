#include "tools/bench/turns.hpp"

#include "tools/bench/baseline.hpp"

namespace regroup::bench {

std::pair<times, times> take_turns(const timer& own, const timer& other, std::size_t rounds,
                                   std::size_t count) {
  std::pair<times, times> all;
  for (std::size_t round = 0; round <= rounds; ++round) {
    for (const auto& [run, kept] : {std::pair{&other, &all.second}, {&own, &all.first}}) {
      const auto taken = *run ? (*run)(count) : times{};
      if (round != 0)
        kept->insert(kept->end(), taken.begin(), taken.end());
    }
  }
  return all;
}

row time_row(std::string key, const std::pair<times, times>& both) {
  return {std::move(key), "us", median(both.first),
          both.second.empty() ? std::nullopt : std::optional{median(both.second)}};
}

timer one_by_one(cli::running_world& world, std::vector<request> requests) {
  return [&world, all = std::move(requests)](std::size_t n) { return time_each(world, all, n); };
}

timer by_hand(const std::string& loop, const std::vector<std::size_t>& arguments,
              std::size_t parts) {
  return [=, running = std::make_shared<baseline>(loop, arguments)](std::size_t count) {
    auto taken = running->run(count);
    for (auto& time : taken)
      time /= static_cast<double>(parts);
    return taken;
  };
}

std::size_t gpu_of(const placement& where) {
  if (where.backend != backend_kind::cuda)
    throw unavailable{"it needs the cuda backend"};
  return static_cast<std::size_t>(where.devices.front());
}

config together(config settings, const placement& where, int ranks, engine_kind engine) {
  settings.ranks = ranks;
  settings.backend = where.backend;
  settings.engine = engine;
  settings.devices = where.devices;
  settings.device_uuids.clear();
  return settings;
}

} // namespace regroup::bench
