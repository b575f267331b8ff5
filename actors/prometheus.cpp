#include "runtime/service/metric_families.hpp"

#include <regroup/prometheus.hpp>

#include <prometheus/collectable.h>

namespace regroup {
namespace {

/// Owns the clients of the worlds that each scrape asks.
class collectable final : public prometheus::Collectable {
public:
  explicit collectable(std::vector<client> worlds) : worlds_{std::move(worlds)} {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<world_metrics> all;
    for (const auto& world : worlds_) {
      if (const auto found = world.submit(metrics{}).get())
        all.push_back(*found);
    }
    return service::families_of(all);
  }

private:
  std::vector<client> worlds_;
};

} // namespace

std::shared_ptr<prometheus::Collectable> make_collectable(std::vector<client> worlds) {
  return std::make_shared<collectable>(std::move(worlds));
}

} // namespace regroup
