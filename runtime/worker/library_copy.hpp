#pragma once

#include "runtime/base/os.hpp"
#include "runtime/link/protocol.hpp"

#include <string>

namespace regroup::runtime {

/// Fills `copy` with the shared library at `path` and seals it, unless some worker has done so.
/// Every worker then loads those bytes, whatever becomes of the file. The copy looks for its
/// dependencies where the file would.
///
/// Throws `std::runtime_error`, also if the file does not have the identity that `what` gives.
void copy_library_once(const std::string& path, const offer_module& what, const unique_fd& copy);

} // namespace regroup::runtime
