#include "runtime/pool/remote/batch.hpp"

namespace regroup::remote {

// If this is inlined into `add`, it draws a false warning about bounds from GCC 12.
[[gnu::noinline]] bool batch_writer::flush() {
  if (empty())
    return false;
  send_(std::exchange(bytes_, {}));
  return true;
}

} // namespace regroup::remote
