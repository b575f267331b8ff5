#include "runtime/service/metric_families.hpp"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

namespace regroup {
namespace {

using prometheus::MetricType;
using labels = std::vector<prometheus::ClientMetric::Label>;

double seconds(duration time) {
  return std::chrono::duration<double>{time}.count();
}

/// Owns the families of one scrape while they are gathered.
class scrape {
public:
  explicit scrape(std::span<const world_metrics> worlds) {
    for (const auto& world : worlds) {
      world_ = world.name;
      add_world(world);
      add_requests(world);
      add_ranks(world.status);
    }
  }

  std::vector<prometheus::MetricFamily> families() && { return std::move(families_); }

private:
  void add_world(const world_metrics& world) {
    const auto& now = world.status;
    gauge("ready", "1 if the health query says so", {}, world.ready);
    gauge("open_requests", "Requests that await their reply", {}, now.open_requests);
    gauge("in_flight_requests", "Requests that workers have", {}, now.in_flight);
    gauge("staged_bytes", "Held for open uploads and downloads", {}, now.staged_bytes);
    gauge("buffers", "Allocations that are alive", {}, now.live_buffers);
    gauge("leases", "Leases that have not ended", {}, now.leases);
    gauge("standby_ready", "1 if a standby set could take over", {}, now.standby_ready);
    counter("rebuilds_total", "Of the communicator of all ranks", {}, now.rebuilds);
    counter("takeovers_total", "Standby sets that have taken over", {}, now.takeovers);
    counter("resident_requests_total", "Served with no launch", {}, now.resident_requests);
    counter("replays_total", "Work sent again after a fault", {}, now.replays);
    counter("dropped_logs_total", "Records that the log sink missed", {}, world.dropped_logs);
    for (const auto& [reason, count] : world.faults)
      counter("faults_total", "Of workers, spares and communicators",
              {{"reason", std::string{name_of(reason)}}}, count);
    times("recovery_seconds", "From a fault until the world is whole", {}, world.recovery);
  }

  void add_requests(const world_metrics& world) {
    for (const auto& [type, seen] : world.requests) {
      const auto outcome = [&, &type = type](std::string_view name, std::uint64_t count) {
        counter("requests_total", "Requests that have been answered",
                {{"request", type}, {"outcome", std::string{name}}}, count);
      };
      auto succeeded = seen.latency.count;
      for (const auto& [code, count] : seen.errors) {
        outcome(name_of(code), count);
        succeeded -= count;
      }
      outcome("ok", succeeded);
      const labels which{{"request", type}};
      counter("request_bytes_total", "Covered by successful requests", which, seen.bytes);
      times("request_seconds", "From a request to its reply", which, seen.latency);
    }
  }

  void add_ranks(const world_status& now) {
    for (const auto& each : now.nodes) {
      const labels node{{"node", each.address}};
      gauge("node_up", "1 if the node is connected", node, each.connected);
      gauge("incarnation", "How often the node has connected", node, each.incarnation);
    }
    for (std::size_t i = 0; i < now.devices.size(); ++i) {
      const labels rank{{"rank", std::to_string(i)}};
      const auto& device = now.devices[i];
      gauge("rank_up", "1 if the rank has a worker", rank, device.state == device_state::up);
      gauge("generation", "How many workers the rank has had", rank, device.generation);
      gauge("spares", "Workers that are ready to take over", rank, device.spares);
      counter("busy_seconds_total", "Time in which the rank held work", rank,
              seconds(now.load.at(i).busy_time));
      const auto& memory = now.memory.at(i);
      for (const auto& [kind, bytes] : {std::pair{"reserved", memory.reserved_bytes},
                                        {"used", memory.used_bytes},
                                        {"scratch", memory.scratch_bytes},
                                        {"host_reserved", memory.host_reserved_bytes},
                                        {"host_used", memory.host_used_bytes},
                                        {"device_free", memory.device_free_bytes}})
        gauge("memory_bytes", "Of a rank", {rank.front(), {"kind", kind}}, bytes);
    }
  }

  void gauge(const char* name, const char* help, labels which, auto value) {
    add(MetricType::Gauge, name, help, std::move(which)).gauge.value = static_cast<double>(value);
  }

  void counter(const char* name, const char* help, labels which, auto value) {
    add(MetricType::Counter, name, help, std::move(which)).counter.value =
        static_cast<double>(value);
  }

  void times(const char* name, const char* help, labels which, const histogram& seen) {
    auto& to = add(MetricType::Histogram, name, help, std::move(which)).histogram;
    to.sample_count = seen.count;
    to.sample_sum = seconds(seen.sum);
    std::uint64_t so_far = 0;
    for (std::size_t i = 0; i < histogram::bounds.size(); ++i) {
      so_far += seen.counts.at(i);
      to.bucket.push_back({so_far, seconds(std::chrono::microseconds{histogram::bounds.at(i)})});
    }
    to.bucket.push_back({seen.count, std::numeric_limits<double>::infinity()});
  }

  prometheus::ClientMetric& add(MetricType type, const char* name, const char* help, labels which) {
    const auto full = std::string{"regroup_"} + name;
    auto family = std::ranges::find(families_, full, &prometheus::MetricFamily::name);
    if (family == families_.end())
      family = families_.insert(family, {full, help, type, {}});
    which.insert(which.begin(), {"world", world_});
    auto& sample = family->metric.emplace_back();
    sample.label = std::move(which);
    return sample;
  }

  std::string world_;
  std::vector<prometheus::MetricFamily> families_;
};

} // namespace

std::vector<prometheus::MetricFamily> service::families_of(std::span<const world_metrics> worlds) {
  return scrape{worlds}.families();
}

std::string to_prometheus(std::span<const world_metrics> worlds) {
  const prometheus::Serializer& as_text = prometheus::TextSerializer{};
  return as_text.Serialize(service::families_of(worlds));
}

} // namespace regroup
