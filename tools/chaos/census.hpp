#pragma once

namespace regroup::chaos {

/// What processes hold, as /proc has it.
struct holdings {
  int processes = 0;
  int descriptors = 0;
  int threads = 0;
  /// Without shared memory, which holds the buffers.
  double resident_mib = 0;
};

holdings count_own();

/// Those not yet reaped included.
holdings count_children();

} // namespace regroup::chaos
