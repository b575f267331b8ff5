#pragma once

// Where the worker is, whether regroup was installed, moved or only built.

#include "runtime/worker/in_service.hpp"

#include <regroup/config.hpp>

#include <stdexcept>

namespace regroup::runtime {

/// The worker executable that `settings` names or implies.
std::string worker_executable(const config& settings);

class wrong_version : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Loads the library that stands beside that executable, for good. Throws if it cannot, and
/// `wrong_version` if it is of another release.
const in_service& load_in_service(const std::string& executable);

} // namespace regroup::runtime
