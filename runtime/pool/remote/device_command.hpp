#pragma once

#include <regroup/ids.hpp>

namespace regroup::remote {

/// A command that goes from a proxy, through the world, to a device on a node.
struct device_command {
  enum class kind : std::uint8_t { rebuild, revive, crash_context, crash_device };

  rank_id rank = no_rank;
  kind what = kind::rebuild;
};

} // namespace regroup::remote
