#include "runtime/base/available_memory.hpp"

#include "runtime/base/numbers.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

namespace regroup::runtime {
namespace {

/// The number after `key` in a file, or its first if `key` is empty.
std::optional<std::uint64_t> read_number(const std::filesystem::path& file,
                                         std::string_view key = {}) {
  std::ifstream in{file};
  in.imbue(std::locale::classic());
  std::string word;
  while (word != key && in >> word) {
  }
  std::uint64_t value = 0;
  return in >> value ? std::optional{value} : std::nullopt;
}

std::uint64_t left_in_cgroup(const std::filesystem::path& folder) {
  const auto limit = read_number(folder / "memory.max");
  if (!limit)
    return std::numeric_limits<std::uint64_t>::max();
  const auto reclaimable = read_number(folder / "memory.stat", "inactive_file").value_or(0) +
                           read_number(folder / "memory.stat", "active_file").value_or(0);
  const auto used = read_number(folder / "memory.current").value_or(0);
  return *limit + reclaimable - std::min(used, *limit + reclaimable);
}

} // namespace

std::uint64_t available_memory(const std::filesystem::path& root) {
  auto left = std::numeric_limits<std::uint64_t>::max();
  if (const auto kibibytes = read_number(root / "proc/meminfo", "MemAvailable:"))
    left = *kibibytes * kib;
  std::ifstream groups{root / "proc/self/cgroup"};
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/"))
      continue;
    auto folder = root / "sys/fs/cgroup";
    left = std::min(left, left_in_cgroup(folder));
    for (const auto& name : std::filesystem::path{line.substr(4)})
      left = std::min(left, left_in_cgroup(folder /= name));
  }
  return left;
}

} // namespace regroup::runtime
