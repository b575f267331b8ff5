#include "runtime/base/names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace regroup::runtime {

std::optional<failure> check_name(std::string_view field, std::string_view name) {
  if (!name.empty() && name.size() <= longest_name)
    return std::nullopt;
  return failure{
      errc::invalid_argument, no_rank,
      fmt::format("{} has {} bytes, and must have 1 to {}", field, name.size(), longest_name)};
}

std::optional<failure> check_rank_list(std::span<const rank_id> ranks, int world_size) {
  if (ranks.empty())
    return failure{errc::invalid_argument, no_rank, "ranks is empty"};
  std::set<rank_id> seen;
  for (const auto rank : ranks) {
    if (rank < 0 || rank >= world_size)
      return failure{errc::invalid_argument, rank,
                     fmt::format("rank {} is not in a world of {}", rank, world_size)};
    if (!seen.insert(rank).second)
      return failure{errc::invalid_argument, rank, fmt::format("ranks holds {} twice", rank)};
  }
  return std::nullopt;
}

std::string quote(std::string_view name) {
  std::string text = "\"";
  for (const char c : name.substr(0, longest_name)) {
    if (const auto byte = static_cast<unsigned char>(c);
        byte < ' ' || byte == 0x7f || c == '"' || c == '\\')
      text += fmt::format("\\x{:02x}", byte);
    else
      text += c;
  }
  return text + '"';
}

std::string name_of_gpu(std::string uuid) {
  for (const std::size_t dash : {20U, 16U, 12U, 8U})
    uuid.insert(std::min(dash, uuid.size()), 1, '-');
  return "GPU-" + uuid;
}

std::string list_ranks(std::span<const rank_id> ranks) {
  std::string text = ranks.size() == 1 ? "rank" : "ranks";
  for (const auto& rank : ranks)
    text += fmt::format("{} {}", &rank == ranks.data() ? "" : ",", rank);
  return text;
}

} // namespace regroup::runtime
