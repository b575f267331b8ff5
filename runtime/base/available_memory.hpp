#pragma once

#include <cstdint>
#include <filesystem>

namespace regroup::runtime {

/// Bytes that this process can take before the kernel would kill something: the least of what the
/// machine and each enclosing cgroup (version 2) have left. `root` stands for `/`.
std::uint64_t available_memory(const std::filesystem::path& root = "/");

} // namespace regroup::runtime
