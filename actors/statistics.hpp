#pragma once

#include <regroup/config.hpp>
#include <regroup/metrics.hpp>

namespace regroup::actors {

/// What a world counts, and what it concludes about its health.
class statistics {
public:
  /// It stays where it is, so a request costs no search.
  request_metrics& of_request(const char* type) { return totals_.requests[type]; }

  void note(const event& news);

  bool recovering() const { return disturbed_.has_value(); }
  /// The world is whole again.
  void recovered(time_point now);

  world_metrics report(const config& settings, world_status now) const;
  world_health judge(const config& settings, const world_status& now) const;

private:
  std::string obstacle(const config& settings, const world_status& now) const;

  world_metrics totals_;
  /// The time of the first fault that the world has not recovered from.
  std::optional<time_point> disturbed_;
};

} // namespace regroup::actors
