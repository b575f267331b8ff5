#pragma once

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <string_view>

namespace regroup::runtime {

/// Returns whether this process is offered an NVIDIA GPU, as far as can be told without CUDA.
inline bool gpu_node_present() {
  // CUDA_VISIBLE_DEVICES set to nothing or to -1 is how users hide every GPU.
  if (const char* visible = ::secure_getenv("CUDA_VISIBLE_DEVICES");
      visible != nullptr && (*visible == '\0' || *visible == '-'))
    return false;
  constexpr std::string_view prefix = "nvidia";
  std::error_code ignored;
  const std::filesystem::directory_iterator nodes{"/dev", ignored};
  return std::any_of(begin(nodes), end(nodes), [&](const auto& node) {
    const std::string name = node.path().filename();
    return name.starts_with(prefix) &&
           std::isdigit(static_cast<unsigned char>(name[prefix.size()])) != 0;
  });
}

} // namespace regroup::runtime
