#pragma once

// Where the worker is, whether regroup was installed, moved or only built.

#include "runtime/pool/process/spawn.hpp"
#include "runtime/worker/in_service.hpp"

#include <regroup/config.hpp>

#include <stdexcept>

namespace regroup::runtime {

/// The worker executable that `settings` names or implies.
std::string worker_executable(const config& settings);

/// Reports that the worker's library is of another release.
class wrong_version : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Owns what workers are started from: the executable, the library beside it, the environment and
/// the working directory, all as they were at its construction. An upgrade that deletes or replaces
/// the files, and whatever the service changes later, then reach no worker. Any thread may use it.
class worker_source {
public:
  /// Throws `std::system_error` at a limit. A file that is missing is reported when it is needed.
  explicit worker_source(const std::string& executable);

  const std::string& executable() const { return executable_; }

  /// `defaults` yield to the environment, and that to `overrides`.
  launch_plan plan(std::string argument, std::vector<std::string> defaults,
                   const std::vector<std::string>& overrides) const;

  /// Loads the library, for good. Throws if it cannot, and `wrong_version` if it is of another
  /// release.
  const in_service& load_in_service() const;

private:
  std::string executable_;
  unique_fd program_;
  unique_fd library_;
  unique_fd folder_;
  std::vector<std::string> environment_ = own_environment();
};

} // namespace regroup::runtime
