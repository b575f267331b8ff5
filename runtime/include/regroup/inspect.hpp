#pragma once

// What can be learned about a machine and a configuration without starting a world.

#include <regroup/config.hpp>
#include <regroup/machine.hpp>
#include <regroup/result.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// Names the first setting that no machine could satisfy.
std::optional<failure> validate(const config& settings);

/// What a worker finds on this machine. Blocks for as long as the driver takes to load.
result<machine_info> inspect_machine(const config& settings = {});

/// Where a world with these settings would run on such a machine, or why it would not start.
result<placement> plan_placement(const config& settings, const machine_info& machine);

/// The worker executable that a world with these settings would run, whether it exists or not.
std::string find_worker(const config& settings = {});

/// The version of the library that is loaded, such as "0.1.0".
std::string_view version();

/// The version of CAF that the library was built with, such as "0.17.6".
std::string caf_version();

} // namespace regroup
#pragma GCC visibility pop
