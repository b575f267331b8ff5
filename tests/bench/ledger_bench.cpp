// The cost of the ledger alone, from a request's arrival to its reply, with workers that finish at
// once. The baseline is the least that any tracker does: a hash map entry and a deadline in a tree.
// A second table shows that a request's cost does not grow with the load.

#include "tests/bench/instant_workers.hpp"
#include "tests/bench/loads.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <random>
#include <unordered_map>

namespace regroup::runtime {
namespace {

using clock = std::chrono::steady_clock;

constexpr std::size_t requests = 200'000;
constexpr int runs = 7;

struct scenario {
  const char* name;
  int ranks;
  /// Per rank.
  std::size_t buffers;
  std::size_t open;
  bool in_place;
  /// Requests pick at random among this many buffers, or slices of one.
  std::size_t used = 64;
  bool slices = false;
};

template <class F>
double median_nanoseconds(std::size_t count, F run) {
  std::array<double, runs> times{};
  for (auto& time : times) {
    const auto start = clock::now();
    run();
    time = std::chrono::duration<double, std::nano>{clock::now() - start}.count() /
           static_cast<double>(count);
  }
  std::ranges::sort(times);
  return times[runs / 2];
}

time_point deadline_of(std::size_t request) {
  return time_point{} + duration{request + 1};
}

double baseline() {
  using deadlines = std::multimap<time_point, std::uint32_t>;
  std::unordered_map<std::size_t, deadlines::iterator> open;
  deadlines by_time;
  return median_nanoseconds(requests, [&] {
    for (std::size_t i = 0; i < requests + 100; ++i) {
      if (i < requests)
        open[i] = by_time.emplace(deadline_of(i), 0);
      if (i >= 100)
        by_time.erase(open.extract(i - 100).mapped());
    }
  });
}

double measure(const scenario& what, engine_kind engine) {
  instant_workers workers;
  ledger core{{.ranks = what.ranks}, 1, workers, workers};
  core.know_hardware({backend_kind::cuda, engine}, {});
  for (rank_id rank = 0; rank < what.ranks; ++rank)
    core.worker_ready(rank, 1);
  std::vector<std::vector<buffer_id>> buffers(std::max(what.buffers, what.used));
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    for (rank_id rank = 0; rank < what.ranks; ++rank) {
      if (i < what.buffers) {
        core.allocate({}, rank, dtype::f32, 1024 * (what.slices ? what.used : 1));
        workers.answer_until(core, 0);
      }
      auto id = what.slices && i != 0 ? buffers[0][static_cast<std::size_t>(rank)] : workers.last;
      id.offset = what.slices ? 1024 * i : 0;
      id.count = 1024;
      buffers[i].push_back(id);
    }
  }
  std::mt19937 random{std::random_device{}()};
  std::ranges::shuffle(buffers, random);
  std::vector<collective_call> calls(
      std::min(requests, 16 * requests / static_cast<std::size_t>(what.ranks)));
  for (auto& call : calls) {
    const auto from = random() % what.used;
    call.inputs = buffers[from];
    if (!what.in_place)
      call.outputs = buffers[(from + 1 + (random() % (what.used - 1))) % what.used];
  }
  const auto time = median_nanoseconds(calls.size(), [&] {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      core.collective({.deadline = deadline_of(i)}, {}, {&calls[i], 1});
      workers.answer_until(core, what.open - 1);
    }
    workers.answer_until(core, 0);
  });
  workers.expect(std::nullopt);
  return time;
}

/// The best of a few runs, since a long one is more often disturbed.
double nanoseconds_each(const load& what, std::size_t count) {
  auto best = std::numeric_limits<double>::max();
  for (int run = 0; run < runs / 2; ++run) {
    loaded_world world{count};
    const auto start = std::clock();
    what.send(world);
    world.finish(what.error);
    best = std::min(best, static_cast<double>(std::clock() - start));
  }
  return best * 1e9 / CLOCKS_PER_SEC / static_cast<double>(count);
}

void print_loads(std::size_t count) {
  fmt::print("{:<68}{:>10}{:>10}{:>7}\n", "ns for each of so many requests", count, 10 * count,
             "ratio");
  for (const auto kind : all_loads) {
    for (const auto& what : kind) {
      const double few = nanoseconds_each(what, count);
      const double many = nanoseconds_each(what, 10 * count);
      fmt::print("{:<68}{:>10.0f}{:>10.0f}{:>7.2f}{}\n", what.name, few, many, many / few,
                 many > 2 * few ? "  over 2" : "");
    }
  }
}

void print_scenarios() {
  const double floor = baseline();
  fmt::print("baseline, a hash map and a tree: {:.0f} ns\n{:<52}{:>16}{:>16}\n", floor,
             "all_reduce: ns, and x baseline", "direct", "nccl");
  for (const auto& what : std::initializer_list<scenario>{
           {"1 rank, out of place, 1 open", 1, 100, 1, false},
           {"4 ranks, out of place, 1 open", 4, 100, 1, false},
           {"4 ranks, out of place, 100 open", 4, 100, 100, false},
           {"4 ranks, out of place, 10,000 open", 4, 100, 10'000, false},
           {"4 ranks, in place, 1 open", 4, 100, 1, true},
           {"4 ranks, in place, 100 open", 4, 100, 100, true},
           {"4 ranks, in place, 10,000 open", 4, 100, 10'000, true},
           {"4 ranks, in place, 100 open, 100,000 live buffers", 4, 25'000, 100, true},
           {"4 ranks, in place, 100 open, slices of one buffer", 4, 1, 100, true, 1000, true},
           {"16 ranks, in place, 100 open", 16, 100, 100, true},
           {"16 ranks, in place, 1 open, 2 buffers", 16, 2, 1, true, 2},
           {"128 ranks, the same", 128, 2, 1, true, 2},
           {"1,024 ranks, the same", 1024, 2, 1, true, 2},
       }) {
    fmt::print("{:<52}", what.name);
    for (const auto engine : {engine_kind::direct, engine_kind::nccl}) {
      const double time = measure(what, engine);
      fmt::print("{:>9.0f}{:>7.1f}", time, time / floor);
    }
    fmt::print("\n");
  }
}

} // namespace
} // namespace regroup::runtime

int main() try {
  regroup::runtime::print_scenarios();
  regroup::runtime::print_loads(12'000);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
