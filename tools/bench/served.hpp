#pragma once

// A world that this process serves, and checkpoints in the folder for temporary files.

#include "tools/bench/turns.hpp"

namespace regroup::bench {

/// A 4 KiB all-reduce from another process, beside one from this process plus a bare round trip.
rows served_small(const config& settings, const placement& where);

/// A new process finds 1,000 named buffers, beside a new world that loads them.
rows reattach(const config& settings, const placement& where);

/// A checkpoint from the page cache, beside one thread that reads and copies it.
rows checkpoint_load(const config& settings, const placement& where);

} // namespace regroup::bench
