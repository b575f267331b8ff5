#pragma once

#include "runtime/worker/backend.hpp"

#include <memory>

namespace regroup::runtime {

/// Arenas are memory files, and the comm thread does the work in slices.
std::unique_ptr<backend> make_host_backend();

} // namespace regroup::runtime
