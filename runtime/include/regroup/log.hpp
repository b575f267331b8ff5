#pragma once

#include <regroup/ids.hpp>

#include <functional>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace regroup {

enum class log_level : std::uint8_t {
  /// The world has started, ended or recovered, or a worker has printed something.
  info,
  /// A fault that the world absorbs.
  warning,
  /// A rank is down, or the world has failed.
  error,
};

struct log_record {
  std::chrono::system_clock::time_point time{};
  log_level level = log_level::info;
  /// The world's name, as in `config::name`.
  std::string world{};
  rank_id rank = no_rank;
  /// Whether a worker's process has printed the text.
  bool from_worker = false;
  /// One line of valid UTF-8, with no control character.
  std::string text{};
  /// The node's address, if the record is about a node's connection.
  std::string node{};
};

/// Receives one record at a time, on a thread that the world keeps for this. If it falls 4,096
/// records behind, further ones are dropped and counted, as is one for which it throws.
using log_sink = std::function<void(const log_record&)>;

std::string_view name_of(log_level level);

} // namespace regroup
#pragma GCC visibility pop
