#pragma once

// A world's settings in CAF's own config file and flags. Each field of `config` is a key under
// `regroup`, with hyphens for underscores.

#include <regroup/config.hpp>
#include <regroup/result.hpp>

#include <filesystem>

namespace caf {
class actor_system_config;
} // namespace caf

#pragma GCC visibility push(default)
namespace regroup {

/// What `regroup.version` may say. A file without that key is of version 1.
inline constexpr int config_version = 1;

/// Declares the flags, such as `--regroup.ranks=4`. Call it before CAF parses the command line.
void add_options(caf::actor_system_config& settings);

/// `defaults`, with all that CAF has read under `regroup` on top. An error names the key that is
/// unknown, or whose value is impossible.
result<config> read_config(const caf::actor_system_config& settings, config defaults = {});

/// Reads the same from a file in CAF's syntax, whatever its line ends, in UTF-8 or UTF-16.
result<config> load_config(const std::filesystem::path& file, config defaults = {});

} // namespace regroup
#pragma GCC visibility pop
