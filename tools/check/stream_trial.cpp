#include "tools/check/stream_trial.hpp"

#include "tools/check/reference.hpp"

#include <algorithm>

namespace regroup::check {

std::string try_stream(const basic_client& world, std::mt19937_64& random,
                       const std::function<void()>& strike) {
  constexpr std::size_t count = 1021;
  constexpr std::size_t rounds = 1500;
  world.call(await_ready{});
  const auto now = world.call(status{});
  const auto ranks = now.placement.engine == engine_kind::direct ? now.devices.size() : 1;
  const auto data = random_data(dtype::u32, count, random);
  auto due = data.to_vector<std::uint32_t>();
  buffer_list all;
  for (rank_id rank = 0; std::cmp_less(rank, ranks); ++rank) {
    all.push_back(world.call(allocate{rank, dtype::u32, count}));
    world.call(upload{all.back(), data});
  }
  // The factors add up to an odd number, so no round loses a bit of what those before have done.
  std::vector<scalar> factors(ranks, 2U);
  factors.front() = 3U;
  const premul_sum weighted{factors};
  const bool reduces = now.placement.engine == engine_kind::direct;

  std::vector<pending<done>> replies;
  for (std::size_t i = 0; i < rounds; ++i) {
    replies.push_back(world.submit(scale{all.front(), 5U}));
    if (reduces)
      replies.push_back(world.submit(all_reduce{all, weighted}));
    const auto factor = static_cast<std::uint32_t>(reduces ? 15 + (2 * (ranks - 1)) : 5);
    std::ranges::for_each(due, [&](std::uint32_t& each) { each *= factor; });
  }
  replies[(replies.size() / 2) + (random() % (replies.size() / 4))].get().value();
  strike();
  for (const auto& each : replies)
    each.get().value();
  const auto right = [&](const any_buffer& each) {
    return world.call(download{each}).to_vector<std::uint32_t>() == due;
  };
  return std::ranges::all_of(all, right)
             ? ""
             : "in a stream of small requests, not each took effect once";
}

} // namespace regroup::check
