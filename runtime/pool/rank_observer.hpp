#pragma once

#include <regroup/events.hpp>
#include <regroup/status.hpp>

#include <functional>

namespace regroup::runtime {

/// Hears what becomes of a world's ranks. No call may call back into its caller.
struct rank_observer {
  std::function<void(const placement&)> placed;
  /// The world is to halt with this failure.
  std::function<void(const failure&)> cannot_start;
  std::function<void(const device_status&)> device_changed;
  /// A worker or a spare has had a fault.
  std::function<void(const event&)> fault;
};

} // namespace regroup::runtime
