#pragma once

#include "runtime/worker/modules.hpp"

namespace regroup::runtime {

/// Makes the actor's instance in this worker, or throws `instruction_error`. `creation` is the
/// attempt at the request that creates the actor, or 0 in a worker that finds it made.
std::unique_ptr<loaded_module> open_python_actor(actor_loader& loader, const offer_module& what,
                                                 std::string_view image, std::uint64_t creation);

} // namespace regroup::runtime
