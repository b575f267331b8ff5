#pragma once

namespace regroup::runtime {

/// The body of the worker executable.
int run_worker();

} // namespace regroup::runtime
