#pragma once

#include "runtime/link/protocol.hpp"
#include "runtime/link/routine.hpp"

#include <regroup/code.hpp>

namespace regroup::detail {

/// What the handles to a module or a library share.
struct loaded_code {
  std::uint64_t world = 0;
  runtime::module_id id = 0;
  std::shared_ptr<const void> keeper;
  std::vector<runtime::routine> routines{};
};

} // namespace regroup::detail
