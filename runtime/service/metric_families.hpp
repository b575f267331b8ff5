#pragma once

#include <regroup/metrics.hpp>

#include <prometheus/metric_family.h>

namespace regroup::service {

/// The metrics of these worlds, as prometheus-cpp holds them.
std::vector<prometheus::MetricFamily> families_of(std::span<const world_metrics> worlds);

} // namespace regroup::service
