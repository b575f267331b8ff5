#pragma once

#include <regroup/config.hpp>
#include <regroup/request_list.hpp>

namespace regroup::service {

/// Owns what a world counts, and concludes from it how healthy the world is.
class statistics {
public:
  template <world_request Request>
  request_metrics& of() {
    return std::get<request_number<Request>>(requests_);
  }

  void note(const event& news);

  bool recovering() const { return disturbed_.has_value(); }
  /// Records that the world is whole again.
  void recovered(time_point now);

  world_metrics report(const config& settings, world_status now) const;
  world_health judge(const config& settings, const world_status& now) const;

private:
  std::string obstacle(const config& settings, const world_status& now) const;

  world_metrics totals_;
  std::array<request_metrics, detail::world_requests::size> requests_;
  /// The time of the first fault that the world has not recovered from.
  std::optional<time_point> disturbed_;
};

} // namespace regroup::service
