#pragma once

#include <regroup/client.hpp>

#include <memory>
#include <vector>

namespace prometheus {
class Collectable;
} // namespace prometheus

#pragma GCC visibility push(default)
namespace regroup {

/// Give this to a prometheus-cpp `Exposer` or `Gateway`. Each scrape asks the worlds and waits for
/// them, and leaves out those that have ended.
std::shared_ptr<prometheus::Collectable> make_collectable(std::vector<client> worlds);

} // namespace regroup
#pragma GCC visibility pop
