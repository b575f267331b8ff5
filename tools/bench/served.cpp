#include "tools/bench/served.hpp"

#include "tools/bench/baseline.hpp"
#include "tools/check/reference.hpp"
#include "tools/code/scratch_folder.hpp"

#include <fmt/core.h>

namespace regroup::bench {
namespace {

constexpr std::chrono::minutes checkpoint_timeout{10};

timer each_time(const std::function<void()>& once, const std::function<void()>& after = {}) {
  return [=](std::size_t count) {
    times all(count);
    for (auto& time : all) {
      const auto start = std::chrono::steady_clock::now();
      once();
      time = std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now() - start}
                 .count();
      if (after)
        after();
    }
    return all;
  };
}

/// Owns a file of tensors that are named from "00" on, and that all have the same random data.
/// It leaves the world empty.
class random_checkpoint {
public:
  random_checkpoint(const basic_client& world, std::size_t tensors, std::size_t bytes) {
    std::mt19937_64 random{std::random_device{}()};
    data_ = check::random_data(dtype::u32, bytes / sizeof(std::uint32_t), random);
    const auto make = [&](std::size_t i) {
      return world.call(allocate{0, dtype::u32, data_.count(), {}, fmt::format("{:02}", i)});
    };
    const auto first = make(0);
    world.call(upload{first, data_});
    for (std::size_t i = 1; i < tensors; ++i)
      world.call(copy{first, make(i)});
    world.call(save{.path = path(), .timeout = checkpoint_timeout});
    verify_and_drop(world);
  }

  std::string path() const { return folder_.path() + "/model.safetensors"; }

  /// Each copy has its number before its names. Returns the last buffer.
  any_buffer load_into(const basic_client& world, std::size_t copies = 1) const {
    std::vector<pending<buffer_listing>> loads;
    loads.reserve(copies);
    for (std::size_t i = 0; i < copies; ++i)
      loads.push_back(world.submit(regroup::load{
          .path = path(), .prefix = std::to_string(i), .timeout = checkpoint_timeout}));
    for (const auto& each : loads)
      each.get().value();
    return loads.back().get()->buffers.back().buffer;
  }

  /// Checks a random part of each named buffer, and frees them.
  void verify_and_drop(const basic_client& world) const {
    const auto count = data_.count() / 32;
    std::mt19937_64 random{std::random_device{}()};
    for (const auto& each : world.call(list_buffers{}).buffers) {
      const auto at = random() % (data_.count() - count + 1);
      if (!check::same_bits(world.call(download{each.buffer.slice(at, count)}),
                            check::slice(data_, at, count)))
        throw std::runtime_error{"a benchmark's result is wrong: a tensor has changed"};
      world.call(drop{0, each.name});
    }
  }

private:
  code::scratch_folder folder_;
  host_data data_;
};

} // namespace

rows served_small(const config& settings, const placement& where) {
  constexpr int ranks = 4;
  constexpr std::size_t count = 1024;
  // These are the sizes of the two frames.
  const auto round_trip = by_hand("socket", {500, 100});
  const code::scratch_folder folder;
  const cli::running_world world{together(settings, where, ranks),
                                 server_config{folder.path() + "/socket"}};
  const auto& local = world.client();
  std::mt19937_64 random{std::random_device{}()};
  std::vector<host_data> inputs;
  all_reduce own_request;
  buffer_list others_outputs;
  for (rank_id rank = 0; rank < ranks; ++rank) {
    own_request.inputs.push_back(local.call(allocate{rank, dtype::f32, count, {}, "in"}));
    own_request.outputs.push_back(local.call(allocate{rank, dtype::f32, count, {}, "own"}));
    others_outputs.push_back(local.call(allocate{rank, dtype::f32, count, {}, "out"}));
    local.call(upload{own_request.inputs.back(),
                      inputs.emplace_back(check::random_data(dtype::f32, count, random))});
  }
  world.await_spares();
  baseline other{"served", {ranks}, world.addresses().front()};
  times trips;
  const auto local_and_trips = [&](std::size_t runs) {
    std::ranges::copy(round_trip(runs), std::back_inserter(trips));
    return each_time([&] { local.call(own_request); })(runs);
  };
  const auto [served, near] =
      take_turns(std::bind_front(&baseline::run, &other), local_and_trips, 10, 1000);
  for (const auto& output : others_outputs) {
    if (auto wrong = check::reduction_error(op::sum, inputs, local.call(download{output}));
        !wrong.empty())
      throw std::runtime_error{"a benchmark's result is wrong: " + wrong};
  }
  return {{"served_small", "us", median(served), median(near) + median(trips)}};
}

rows reattach(const config& settings, const placement& where) {
  constexpr std::size_t tensors = 1000;
  // To write them all to a file would take most of the row's time.
  constexpr std::size_t copies = 10;
  const std::size_t bytes =
      (std::size_t{where.backend == backend_kind::cuda ? 16U : 1U} << 30U) / tensors;
  const code::scratch_folder folder;
  const auto alone = together(settings, where, 1);
  const cli::running_world world{alone, server_config{folder.path() + "/socket"}};
  const random_checkpoint file{world.client(), tensors / copies, bytes};
  file.load_into(world.client(), copies);
  world.await_spares();
  std::optional<baseline> other;
  const auto connects = each_time(
      [&] { other.emplace("reattach", std::vector{tensors}, world.addresses().front()).run(1); },
      [&] { other.reset(); });
  std::optional<cli::running_world> anew;
  const auto starts = each_time(
      [&] {
        const auto& client = anew.emplace(alone).client();
        client.call(download{file.load_into(client, copies).slice(0, 1024)});
      },
      [&] { anew.reset(); });
  const auto both = take_turns(connects, starts, 3, 1);
  file.verify_and_drop(world.client());
  return {time_row("reattach", both)};
}

rows checkpoint_load(const config& settings, const placement& where) {
  const bool on_gpu = where.backend == backend_kind::cuda;
  const std::size_t tensors = on_gpu ? 64 : 32;
  constexpr std::size_t bytes = std::size_t{32} << 20U;
  auto alone = together(settings, where, 1);
  alone.arena_idle_limit = std::chrono::milliseconds{1}; // so that each load makes its memory anew
  const cli::running_world world{alone};
  const random_checkpoint file{world.client(), tensors, bytes};
  const auto clear = [&] { file.verify_and_drop(world.client()); };
  world.await_spares();
  baseline reader{
      on_gpu ? "read_to_gpu" : "read", {bytes, on_gpu ? gpu_of(where) : 0}, file.path()};
  const auto [own, other] = take_turns(each_time([&] { file.load_into(world.client()); }, clear),
                                       std::bind_front(&baseline::run, &reader), 3, 1);
  const auto thousands = static_cast<double>(tensors * bytes) / 1e3;
  return {{"load", "GB/s", thousands / median(own), thousands / median(other)}};
}

} // namespace regroup::bench
