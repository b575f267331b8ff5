#pragma once

#include <regroup/failure.hpp>

namespace caf {
class error;
} // namespace caf

#pragma GCC visibility push(default)
namespace regroup {

/// The error with which an actor answers a failed request.
caf::error make_error(failure what);

/// The failure behind an error reply. CAF itself answers for an actor that has ended, and such an
/// error becomes `world_stopped`.
failure failure_of(const caf::error& error);

} // namespace regroup
#pragma GCC visibility pop
