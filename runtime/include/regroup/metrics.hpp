#pragma once

// What an operator watches.

#include <regroup/events.hpp>
#include <regroup/status.hpp>

#include <array>
#include <map>
#include <span>

#pragma GCC visibility push(default)
namespace regroup {

struct histogram {
  /// The upper bounds of the buckets, in microseconds.
  static constexpr std::array<std::int64_t, 20> bounds{
      10,      25,        50,        100,       250,        500,       1'000,
      2'500,   5'000,     10'000,    25'000,    50'000,     100'000,   250'000,
      500'000, 1'000'000, 2'500'000, 5'000'000, 10'000'000, 30'000'000};

  /// How many times fell up to each bound and above the one before. The last count is of those
  /// above all bounds.
  std::array<std::uint64_t, bounds.size() + 1> counts{};
  std::uint64_t count = 0;
  duration sum{};

  void add(duration time) {
    std::size_t bucket = 0;
    while (bucket < bounds.size() && time > std::chrono::microseconds{bounds[bucket]})
      ++bucket;
    ++counts[bucket];
    ++count;
    sum += time;
  }
};

/// The answered requests of one type.
struct request_metrics {
  /// The time to each reply, failures included, from when the world took the request from its
  /// mailbox.
  histogram latency{};
  std::map<errc, std::uint64_t> errors{};
  /// The bytes that the successful requests covered, summed over their ranks.
  std::uint64_t bytes = 0;
};

struct world_metrics {
  /// The world's name, as in `config::name`.
  std::string name{};
  world_status status{};
  bool ready = false;
  /// The metrics of each type of request, by its name, such as "all_reduce".
  std::map<std::string, request_metrics> requests{};
  /// How many faults have had each reason, those of spares included.
  std::map<fault_reason, std::uint64_t> faults{};
  /// The time from a fault until every rank has a worker, all are connected, and the dead have been
  /// reaped.
  histogram recovery{};
  std::uint64_t dropped_logs = 0;
};

/// Asks for the world's metrics, and is answered at once, whatever the load.
struct metrics {
  using reply = world_metrics;
};

struct world_health {
  /// Whether a request sent now can be expected to succeed, for a readiness probe. A rebuild leaves
  /// this true until it has lasted for `config::timeout`, since requests only wait for it.
  bool ready = false;
  /// Whether the world is alive, for a liveness probe. Once it is false, this world will never be
  /// ready again.
  bool live = false;
  /// Why the world is not ready.
  std::string reason{};
};

/// Asks for the world's health, and is answered at once, whatever the load.
struct health {
  using reply = world_health;
};

/// Returns the metrics in Prometheus's text format. Worlds need different names.
std::string to_prometheus(std::span<const world_metrics> worlds);

inline std::string to_prometheus(const world_metrics& world) {
  return to_prometheus({&world, 1});
}

} // namespace regroup
#pragma GCC visibility pop
