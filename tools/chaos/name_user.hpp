#pragma once

#include "tools/chaos/tally.hpp"

#include <regroup/basic_client.hpp>

#include <thread>

namespace regroup::chaos {

/// Starts a thread that names, seals, finds, saves, loads, lists and drops one buffer after
/// another, and at times names a library. It tells `findings` of each reply. The thread ends with
/// the buffer that it is at.
std::jthread start_name_user(basic_client world, const config& settings, tally& findings,
                             std::uint64_t seed);

} // namespace regroup::chaos
