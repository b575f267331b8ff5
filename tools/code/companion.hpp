#pragma once

#include <regroup/inspect.hpp>

#include <filesystem>

namespace regroup::code {

/// A file that comes with the command: beside it in a build folder, and beside the worker once it
/// is installed.
inline std::string companion(const char* name) {
  const auto beside = std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
  return exists(beside) ? beside : std::filesystem::path{find_worker()}.replace_filename(name);
}

} // namespace regroup::code
