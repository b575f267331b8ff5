#pragma once

#include <stdexcept>
#include <string>

namespace regroup::runtime {

/// Checks an invariant, in every build. It throws, so that a bug ends a world and not the service.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) [[unlikely]]
    throw std::logic_error{std::string{"regroup: broken invariant: "} + invariant};
}

} // namespace regroup::runtime
