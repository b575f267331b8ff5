#pragma once

#include "runtime/worker/engine.hpp"
#include "runtime/worker/port.hpp"

#include <functional>
#include <memory>

namespace regroup::runtime {

struct worker_parts {
  std::unique_ptr<runtime::backend> backend;
  std::unique_ptr<runtime::engine> engine;
};

/// The backend and engine that the service asked for.
worker_parts make_parts(port& link);

/// The body of a worker executable. A test's worker passes a `make` that wraps the parts.
int run_worker(const std::function<worker_parts(port&)>& make = make_parts);

} // namespace regroup::runtime
