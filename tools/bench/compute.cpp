// Each has one rank: processes that share a GPU take turns, which would hide any overhead.

#include "tools/bench/compute.hpp"

#include "tools/check/reference.hpp"
#include "tools/code/formulas.hpp"
#include "tools/code/image.hpp"
#include "tools/code/own_code.hpp"

#include <algorithm>
#include <cmath>

namespace regroup::bench {
namespace {

/// One rank on NCCL, with random weights and two more buffers like them.
struct bench_world {
  bench_world(const config& settings, const placement& where, std::size_t elements)
      : world{together(settings, where, 1, engine_kind::nccl)}, count{elements} {
    std::mt19937_64 random{std::random_device{}()};
    start = check::random_data(dtype::f32, count, random);
    world.client().call(upload{first, start});
  }

  launch churn(const any_buffer& from, const any_buffer& to, std::size_t rounds) const {
    return {kernels["churn"],
            0,
            code::blocks_for(count),
            code::block_threads,
            {reads(from), writes(to), static_cast<std::uint32_t>(rounds)}};
  }

  /// Throws unless the buffer holds the first weights times `factor`.
  void verify(const any_buffer& buffer, double factor) const {
    const auto near = [&](float now, float then) { return std::abs(now - (factor * then)) < 1e-3; };
    if (!std::ranges::equal(world.client().call(download{buffer}).as<float>(), start.as<float>(),
                            near))
      throw std::runtime_error{"a benchmark's result is wrong: a sequence has left other numbers"};
  }

  any_buffer make() const { return world.client().call(allocate{0, dtype::f32, count}); }

  cli::running_world world;
  std::size_t count;
  host_data start;
  gpu_module kernels = code::own_code{world.client()}.kernels();
  any_buffer first = make();
  any_buffer second = make();
  any_buffer third = make();
};

} // namespace

rows empty_launch(const config& settings, const placement& where) {
  const auto raw = by_hand("launch", {gpu_of(where)});
  cli::running_world world{together(settings, where, 1)};
  const launch nothing{code::own_code{world.client()}.kernels()["nothing"]};
  return {time_row("launch", take_turns(one_by_one(world, {nothing}), raw, 10, 2000))};
}

/// Every kernel gets a new value in each run. The graph by hand is spared that.
rows graph(const config& settings, const placement& where) {
  constexpr std::size_t kernels = 300;
  constexpr std::size_t turns = 10;
  constexpr std::uint32_t runs_per_turn = 100;
  const auto raw = by_hand("graph", {gpu_of(where), kernels});
  cli::running_world world{together(settings, where, 1)};
  std::mt19937_64 random{std::random_device{}()};
  const auto start = check::random_data(dtype::u32, code::block_threads, random);
  const auto data = world.client().call(allocate{0, dtype::u32, code::block_threads});
  world.client().call(upload{data, start});
  const sequence all{std::vector<sequence::step>(
      kernels, code::own_code{world.client()}.mix_kernel(data, data, value_parameter{0}))};
  std::vector<request> runs;
  runs.reserve(runs_per_turn);
  for (std::uint32_t key = 0; key < runs_per_turn; ++key)
    runs.emplace_back(run_sequence{all, {}, {key}});
  const auto both = take_turns(one_by_one(world, runs), raw, turns, runs_per_turn);

  auto due = start.to_vector<std::uint32_t>();
  for (std::size_t step = 0; step < (turns + 1) * runs_per_turn * kernels; ++step) {
    for (auto& each : due)
      each = code::mixed(each, static_cast<std::uint32_t>(step / kernels % runs_per_turn));
  }
  if (world.client().call(download{data}).to_vector<std::uint32_t>() != due)
    throw std::runtime_error{"a benchmark's result is wrong: a graph has left other numbers"};
  return {time_row("graph", both)};
}

/// Each layer writes a row of its own cache at the token's position.
rows token_loop(const config& settings, const placement& where) {
  constexpr std::size_t layers = 100;
  constexpr std::size_t width = code::block_threads;
  constexpr std::uint32_t positions = 128;
  const auto raw = by_hand("token", {gpu_of(where), layers, positions});
  cli::running_world world{together(settings, where, 1, engine_kind::nccl)};
  const auto& client = world.client();
  const auto make = [&](std::size_t count) { return client.call(allocate{0, dtype::u32, count}); };
  const auto append = code::own_code{client}.kernels()["append"];
  const auto [state, partial, zero] = std::array{make(width), make(width), make(1)};
  std::vector<sequence::step> steps{fill{state.slice(0, 1), value_parameter{0}}};
  any_buffer cache;
  for (std::size_t i = 0; i < layers; ++i) {
    cache = make(positions * width);
    const auto row = slice(cache, value_parameter{1} * width, width);
    steps.emplace_back(
        launch{append, 0, 1, width, {reads(state), writes(row), reads(zero), writes(partial)}});
    steps.emplace_back(all_reduce{{partial}, op::sum, {state}});
  }
  steps.emplace_back(into_reply(state.slice(0, 1)));
  const sequence token{steps};
  std::vector<request> runs;
  runs.reserve(positions);
  std::vector<std::uint32_t> due(positions);
  std::ranges::generate(due, std::mt19937{std::random_device{}()});
  for (std::uint32_t position = 0; position < positions; ++position)
    runs.emplace_back(run_sequence{token, {}, {due[position], position}});
  const auto both = take_turns(one_by_one(world, runs), raw, 10, positions);

  const auto kept = client.call(download{cache});
  for (std::size_t position = 0; position < positions; ++position) {
    for (std::size_t i = 0; i < layers; ++i)
      due[position] = code::mixed(due[position], 1);
    if (kept.as<std::uint32_t>()[position * width] != due[position])
      throw std::runtime_error{"a benchmark's result is wrong: a cache has other numbers"};
  }
  return {time_row("token_loop", both)};
}

/// It is replayable, so the time includes the backup of the weights.
rows training_step(const config& settings, const placement& where) {
  constexpr std::size_t count = std::size_t{1} << 20U;
  constexpr std::size_t rounds = 28'000;
  constexpr std::size_t turns = 10;
  constexpr std::size_t steps_per_turn = 50;
  constexpr float rate = 1e-3F;
  const auto raw = by_hand("step", {gpu_of(where), count, rounds});
  bench_world own{settings, where, count};
  const sequence step{{own.churn(own.first, own.second, rounds), all_reduce{{own.second}},
                       axpy{value_parameter{0}, own.second, own.first}}};
  const auto both =
      take_turns(one_by_one(own.world, {run_sequence{step, {}, {-rate}, {.replayable = true}}}),
                 raw, turns, steps_per_turn);
  own.verify(own.first, std::pow(1 - double{rate}, (turns + 1) * steps_per_turn));
  return {time_row("step", both)};
}

rows decode(const config& settings, const placement& where) {
  constexpr std::size_t count = 8192;
  constexpr std::size_t rounds = 8500;
  constexpr std::size_t pairs = 160;
  const auto raw = by_hand("decode", {gpu_of(where), count, rounds, pairs});
  bench_world own{settings, where, count};
  const auto given = buffer_parameters(0, {own.first, own.third});
  std::vector<sequence::step> steps;
  for (std::size_t i = 0; i < pairs; ++i) {
    steps.emplace_back(own.churn(given[i == 0 ? 0 : 1], own.second, rounds));
    steps.emplace_back(all_reduce{{own.second}, op::sum, {given[1]}});
  }
  const run_sequence token{sequence{steps}, {own.first, own.third}, {}, {.replayable = true}};
  const auto both = take_turns(one_by_one(own.world, {token}), raw, 10, 20);
  own.verify(own.third, 1);
  return {time_row("decode", both)};
}

} // namespace regroup::bench
