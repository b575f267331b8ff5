#pragma once

#include "runtime/base/os.hpp"

#include <cstdint>
#include <string>

namespace regroup::runtime {

/// Fills `copy` with the shared library at `path` and seals it, unless some worker has done so.
/// Every worker then loads those bytes, whatever becomes of the file. The copy looks for its
/// dependencies where the file would, and shares no variable with another build of itself.
///
/// Throws `std::runtime_error`, also if the file does not have this `file_stamp::identity`.
void copy_library_once(const std::string& path, std::uint64_t identity, const unique_fd& copy);

} // namespace regroup::runtime
