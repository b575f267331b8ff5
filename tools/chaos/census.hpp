#pragma once

namespace regroup::chaos {

/// What processes hold, as /proc has it.
struct holdings {
  int processes = 0;
  int descriptors = 0;
  int threads = 0;
  /// This leaves out shared memory, which holds the buffers.
  double resident_mib = 0;
};

holdings count_own();

/// Counts children that have not been reaped, too.
holdings count_children();

/// What this process has allocated and not freed. Its resident memory also holds each thread's heap
/// at its peak, and so goes on rising for longer on a machine with many cores.
double heap_mib();

} // namespace regroup::chaos
