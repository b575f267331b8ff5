#pragma once

#include <regroup/ids.hpp>

namespace regroup::remote {

/// From a stand-in, through the world, to a device on a node.
struct device_wish {
  enum class kind : std::uint8_t { rebuild, revive, crash_context, crash_device };

  rank_id rank = no_rank;
  kind what = kind::rebuild;
};

} // namespace regroup::remote
