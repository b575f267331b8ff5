#pragma once

// All-reduces across two nodes on loopback, which run in this process and have a rank each.

#include "tools/bench/turns.hpp"

namespace regroup::bench {

/// 4 KiB, beside one round trip of CAF's over TLS plus the bare engine.
rows remote_small(const config& settings, const placement& where);

/// 64 MiB, beside the bare engine, and an upload of as much.
rows remote_large(const config& settings, const placement& where);

} // namespace regroup::bench
