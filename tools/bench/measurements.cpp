#include "tools/bench/measurements.hpp"

#include "tools/bench/baseline.hpp"
#include "tools/bench/compute.hpp"
#include "tools/bench/remote.hpp"
#include "tools/bench/served.hpp"
#include "tools/bench/turns.hpp"
#include "tools/bench/workload.hpp"
#include "tools/check/reference.hpp"

#include <regroup/inspect.hpp>

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <fstream>
#include <numeric>
#include <thread>

namespace regroup::bench {
namespace {

using cli::running_world;

constexpr std::size_t mib = std::size_t{1} << 20U;
constexpr std::size_t small = 4096;
constexpr std::size_t large = 256 * mib;

/// `amount` is what each time was taken for, in millionths of `unit`.
row speed_row(std::string key, std::string unit, double amount,
              const std::pair<times, times>& both) {
  const auto taken = time_row({}, both);
  return {std::move(key), std::move(unit), amount / taken.own,
          taken.other ? std::optional{amount / *taken.other} : std::nullopt};
}

row slowest(const rows& candidates) {
  return std::ranges::min(candidates, {}, [](const row& r) { return r.own / r.other.value_or(1); });
}

/// Each time is that of one request among `count`.
timer pipelined(running_world& world, std::vector<request> requests, std::size_t count,
                std::size_t open, asking how) {
  return [=, &world, all = std::move(requests)](std::size_t) {
    return times{time_pipelined(world, all, count, open, how)};
  };
}

/// On the host backend the kernel alone is a function call, so nothing stands beside these.
timer kernel_by_hand(const placement& where, std::size_t sets, std::size_t launches,
                     std::size_t parts = 1) {
  if (where.backend != backend_kind::cuda)
    return {};
  return by_hand("kernel", {gpu_of(where), 4, small, sets, launches}, parts);
}

timer after_quiet(const timer& run) {
  if (!run)
    return {};
  return [run](std::size_t count) {
    std::this_thread::sleep_for(std::chrono::seconds{1});
    return run(count);
  };
}

rows latency(const config& settings, const placement& where) {
  running_world world{together(settings, where, 4)};
  const workload work{world.client(), {}};
  const auto own = one_by_one(world, work.requests());
  const auto launched = kernel_by_hand(where, 1, 1);
  const auto both = take_turns(own, launched, 10, 2000);
  rows found{time_row("latency", both),
             {"latency_p99", "us", quantile(both.first, 0.99), median(both.first)}};
  if (where.backend == backend_kind::cuda)
    found.push_back(time_row(
        "latency_floor", take_turns(own, by_hand("resident", {gpu_of(where), 4, small}), 3, 2000)));
  found.push_back(
      time_row("latency_quiet", take_turns(after_quiet(own), after_quiet(launched), 3, 1)));
  work.verify();
  return found;
}

rows latency_in_place(const config& settings, const placement& where) {
  running_world world{together(settings, where, 4)};
  const workload work{world.client(), {dtype::f32, small, 1, true, op::avg}};
  const auto launched = where.backend == backend_kind::cuda
                            ? by_hand("kernel_in_place", {gpu_of(where), 4, small})
                            : timer{};
  const auto both = take_turns(one_by_one(world, work.requests()), launched, 10, 2000);
  work.verify();
  return {time_row("latency_in_place", both)};
}

rows rate(const config& settings, const placement& where) {
  constexpr std::size_t open = 256;
  constexpr std::size_t count = 80 * open;
  running_world world{together(settings, where, 4)};
  const workload work{world.client(), {.sets = open}};
  const auto both = take_turns(pipelined(world, work.requests(), count, open, asking::by_request),
                               kernel_by_hand(where, open, count, count), 7, 1);
  work.verify();
  return {speed_row("rate", "requests/s", 1e6, both)};
}

rows grouped(const config& settings, const placement& where) {
  constexpr std::size_t tensors = 1000;
  running_world world{together(settings, where, 4)};
  const workload work{world.client(), {.sets = tensors}};
  const auto launches = kernel_by_hand(where, tensors, tensors);
  const auto sent = take_turns(one_by_one(world, {work.as_group()}), launches, 5, 20);
  // This counts the client's time to fill each message with its 8,000 handles, too.
  const auto built =
      take_turns(pipelined(world, {work.as_group()}, 20, 1, asking::by_request), launches, 5, 3);
  work.verify();
  return {speed_row("group", "tensors/s", 1e6 * tensors, sent),
          speed_row("group_built", "tensors/s", 1e6 * tensors, built)};
}

rows bandwidth(const config& settings, const placement& where) {
  const auto device_copy = by_hand("copy", {gpu_of(where), 4 * large, 0});
  running_world world{together(settings, where, 4)};
  rows types;
  for (const auto type : {dtype::f32, dtype::f16, dtype::bf16}) {
    const workload work{world.client(), {type, large}};
    types.push_back(speed_row("bandwidth_" + std::string{name_of(type)}, "GB/s", 8 * large / 1e3,
                              take_turns(one_by_one(world, work.requests()), device_copy, 3, 20)));
    work.verify();
  }
  types.insert(types.begin(), slowest(types))->key = "bandwidth";
  return types;
}

double reserved_mib(running_world& world) {
  const auto memory = world.client().call(status{}).memory;
  return std::accumulate(memory.begin(), memory.end(), 0.0, [](double sum, const auto& rank) {
    return sum + (static_cast<double>(rank.reserved_bytes) / mib);
  });
}

/// What all-or-nothing costs in time and memory, beside the same request with it waived.
rows guarantee(running_world& world, const workload& work, const std::string& engine) {
  const auto waived = one_by_one(world, work.requests({.all_or_nothing = false}));
  waived(1);
  const auto without = reserved_mib(world);
  const auto both = take_turns(one_by_one(world, work.requests()), waived, 3, 20);
  work.verify();
  return {time_row("guarantee_" + engine, both),
          {"scratch_" + engine, "MiB", reserved_mib(world), without}};
}

rows in_place(const config& settings, const placement& where) {
  gpu_of(where);
  rows found;
  {
    running_world world{together(settings, where, 4)};
    const workload inside{world.client(), {dtype::f32, large, 1, true, op::avg}};
    found = guarantee(world, inside, "direct");
    const workload outside{world.client(), {dtype::f32, large, 1, false, op::avg}};
    found.insert(found.begin(),
                 time_row("in_place", take_turns(one_by_one(world, inside.requests()),
                                                 one_by_one(world, outside.requests()), 3, 20)));
    inside.verify();
    outside.verify();
  }
  // With one rank, no link hides what the guarantee costs on NCCL.
  running_world world{together(settings, where, 1, engine_kind::nccl)};
  const workload alone{world.client(), {dtype::f32, large, 1, true, op::avg}};
  std::ranges::copy(guarantee(world, alone, "nccl"), std::back_inserter(found));
  return found;
}

rows nccl_small(const config& settings, const placement& where) {
  const auto raw = by_hand("nccl", {small, 0, gpu_of(where)});
  running_world world{together(settings, where, 1, engine_kind::nccl)};
  const workload work{world.client(), {}};
  const auto both = take_turns(one_by_one(world, work.requests()), raw, 10, 1000);
  work.verify();
  return {time_row("nccl_small", both)};
}

/// Measures on two GPUs if there are two.
rows nccl_large(const config& settings, const placement& where) {
  gpu_of(where);
  auto pair = together(settings, where, 2, engine_kind::nccl);
  pair.devices = settings.devices;
  pair.device_uuids = settings.device_uuids;
  pair.share_over_sockets = false; // as in the loop by hand
  if (const auto fits = plan_placement(pair, inspect_machine(pair).value()); !fits)
    throw unavailable{fits.error().cause};
  running_world world{pair};
  std::vector<std::size_t> arguments{64 * mib, 1};
  std::ranges::copy(world.client().call(status{}).placement.devices, std::back_inserter(arguments));
  const workload work{world.client(), {dtype::f32, 64 * mib, 1, true, op::avg}};
  const auto both =
      take_turns(one_by_one(world, work.requests()), by_hand("nccl", arguments), 10, 5);
  work.verify();
  return {time_row("nccl_large", both)};
}

rows transfer(const config& settings, const placement& where) {
  const auto gpu = gpu_of(where);
  running_world world{together(settings, where, 1)};
  const auto& client = world.client();
  const auto count = large / sizeof(std::uint64_t);
  const auto device = client.call(allocate{0, dtype::u64, count});
  const auto source = client.call(allocate_host{0, dtype::u64, count});
  const auto target = client.call(allocate_host{0, dtype::u64, count});
  std::ranges::generate(source.as<std::uint64_t>(), std::mt19937_64{std::random_device{}()});

  const auto measure = [&](std::string key, const copy& moving, std::size_t direction) {
    return speed_row(
        std::move(key), "GB/s", large / 1e3,
        take_turns(one_by_one(world, {moving}), by_hand("copy", {gpu, large, direction}), 3, 8));
  };
  rows ways{measure("upload", {source, device}, 1), measure("download", {device, target}, 2)};
  if (std::memcmp(source.data().data(), target.data().data(), large) != 0)
    throw std::runtime_error{"a benchmark's result is wrong: a transfer changed its bytes"};
  ways.insert(ways.begin(), slowest(ways))->key = "transfer";
  return ways;
}

rows host_large(const config& settings, const placement& /*where*/) {
  const auto mpi = by_hand("mpi", {64 * mib});
  running_world world{together(settings, {backend_kind::host}, 2)};
  const workload work{world.client(), {dtype::f32, 64 * mib}};
  const auto both = take_turns(one_by_one(world, work.requests()), mpi, 5, 5);
  work.verify();
  return {time_row("host_large", both)};
}

/// The part of one core, in percent, that these processes use while this thread sleeps.
double cpu_percent(const std::vector<int>& pids) {
  constexpr std::chrono::seconds span{2};
  const auto used = [&] {
    double seconds = 0;
    for (const int pid : pids) {
      clockid_t cpu{};
      timespec time{};
      if (::clock_getcpuclockid(pid, &cpu) != 0 || ::clock_gettime(cpu, &time) != 0)
        throw unavailable{"this system does not tell a process's CPU time"};
      seconds += static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
    }
    return seconds;
  };
  const auto before = used();
  std::this_thread::sleep_for(span);
  return 100 * (used() - before) / span.count();
}

/// The service and its workers, less what an actor system takes with nothing in it.
rows idle_cpu(const config& settings, const placement& where) {
  std::vector<int> pids{::getpid()};
  const auto scheduler = [&] {
    const auto empty = cli::make_empty_system();
    return cpu_percent(pids);
  }();
  running_world world{together(settings, where, 4)};
  const workload work{world.client(), {}};
  time_each(world, work.requests(), 1);
  work.verify();
  for (const auto& device : world.client().call(status{}).devices)
    if (device.pid != 0)
      pids.push_back(device.pid);
  return {{"idle_cpu", "% of a core", std::max(cpu_percent(pids) - scheduler, 0.0)}};
}

/// The time for a request as the world holds more buffers, and more requests that wait.
rows scaling(const config& settings, const placement& where) {
  constexpr std::size_t count = 30'000;
  running_world few{together(settings, where, 4)};
  running_world many{together(settings, where, 4)};
  // 12 sets have 96 buffers.
  const workload among_few{few.client(), {.sets = 12}};
  const workload among_many{many.client(), {.sets = 12}};
  std::vector<pending<any_buffer>> bystanders;
  bystanders.reserve(100'000);
  for (int i = 0; i < 100'000; ++i)
    bystanders.push_back(many.client().submit(allocate{i / 25'000, dtype::f32, 64}));
  for (const auto& reply : bystanders)
    reply.get().value();

  const auto with = [&](running_world& world, const workload& work, std::size_t open) {
    return pipelined(world, work.requests(), count, open, asking::by_message);
  };
  const auto usual = with(few, among_few, 100);
  rows found{time_row("live_buffers", take_turns(with(many, among_many, 100), usual, 5, 1)),
             time_row("waiting", take_turns(with(few, among_few, 10'000), usual, 5, 1))};
  among_few.verify();
  among_many.verify();
  return found;
}

double resident_mib() {
  // Memory that earlier measurements freed would be reused, and hide growth.
  ::malloc_trim(0);
  double pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages >> pages;
  return pages * static_cast<double>(::sysconf(_SC_PAGESIZE)) / mib;
}

/// The service after 10 million requests, beside the service after the first 100,000. On a GPU,
/// whose time is dear, it stops at one million.
rows memory(const config& settings, const placement& where) {
  const std::size_t rest = where.backend == backend_kind::cuda ? 900'000 : 9'900'000;
  running_world world{together(settings, where, 4)};
  const workload work{world.client(), {.sets = 256}};
  time_pipelined(world, work.requests(), 100'000, 256);
  const auto early = resident_mib();
  time_pipelined(world, work.requests(), rest, 256);
  const auto late = resident_mib();
  work.verify();
  return {{"memory", "MiB", late, early}};
}

} // namespace

const std::vector<measurement>& all_measurements() {
  static const std::vector<measurement> all{
      {"latency", latency},
      {"latency_in_place", latency_in_place},
      {"rate", rate},
      {"group", grouped},
      {"bandwidth", bandwidth},
      {"in_place", in_place},
      {"nccl_small", nccl_small},
      {"nccl_large", nccl_large},
      {"transfer", transfer},
      {"host_large", host_large},
      {"launch", empty_launch},
      {"graph", graph},
      {"token_loop", token_loop},
      {"step", training_step},
      {"decode", decode},
      {"remote_small", remote_small},
      {"remote_large", remote_large},
      {"served_small", served_small},
      {"reattach", reattach},
      {"load", checkpoint_load},
      {"idle_cpu", idle_cpu},
      {"scaling", scaling},
      {"memory", memory},
  };
  return all;
}

} // namespace regroup::bench
