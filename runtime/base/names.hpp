#pragma once

// Names that clients give to teams, joins and barriers, and the lists of ranks that go with them.

#include <regroup/failure.hpp>

#include <optional>
#include <span>
#include <string>

namespace regroup::runtime {

inline constexpr std::size_t longest_name = 256;

/// A name may hold any bytes, from 1 to `longest_name` of them.
std::optional<failure> check_name(std::string_view field, std::string_view name);

/// A list must have at least one rank, all in a world of `world_size`, and none twice.
std::optional<failure> check_rank_list(std::span<const rank_id> ranks, int world_size);

/// Quotes a name and escapes its control characters, so that it stays on its line in a log.
std::string quote(std::string_view name);

/// A UUID's hexadecimal digits, as `nvidia-smi -L` and NVML spell them.
std::string name_of_gpu(std::string uuid);

/// Returns a text such as "rank 1" or "ranks 0, 2".
std::string list_ranks(std::span<const rank_id> ranks);

} // namespace regroup::runtime
