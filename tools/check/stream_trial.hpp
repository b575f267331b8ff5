#pragma once

#include <regroup/basic_client.hpp>

#include <functional>
#include <random>

namespace regroup::check {

/// Sends a long run of small requests in place, each of which depends on the one before, and calls
/// `strike` at a random moment among them. On a GPU they go to the first rank's resident kernel.
/// The text is empty if each has taken effect once.
std::string try_stream(const basic_client& world, std::mt19937_64& random,
                       const std::function<void()>& strike);

} // namespace regroup::check
