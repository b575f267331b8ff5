#pragma once

#include "runtime/base/ensure.hpp"

#include <regroup/config.hpp>

#include <algorithm>
#include <array>

namespace regroup::runtime {

/// The traits are all that the ledger knows of an engine.
struct engine_traits {
  engine_kind engine = engine_kind::automatic;
  /// The ledger cuts collectives into segments, which any member's worker can run on the arenas of
  /// all. Otherwise each member's worker is sent its own side of the collective, in batches.
  bool runs_segments = false;
  /// A team has at most this many batches in flight, and what arrives meanwhile waits to go out
  /// together. With 0 there is no limit.
  std::uint32_t most_batches = 0;
  /// Collectives run in stream order with a program's instructions.
  bool shares_stream = false;
  /// An error can fail every later communicator of its process, as one of InfiniBand's does. So the
  /// workers of a team whose communicators keep failing are replaced.
  bool errors_persist = false;
};

// clang-format off
/// `automatic` stands for the engine until the hardware is known.
inline constexpr auto engine_table = std::to_array<engine_traits>({
  // engine                runs_segments  most_batches  shares_stream  errors_persist
  {engine_kind::automatic, false,         0,            false,         true},
  {engine_kind::nccl,      false,         2,            true,          true},
  {engine_kind::gloo,      false,         0,            false,         true},
  {engine_kind::direct,    true,          0,            false,         false},
});
// clang-format on

/// A team's record has room for this many batches.
inline constexpr std::size_t batch_slots =
    std::ranges::max(engine_table, {}, &engine_traits::most_batches).most_batches;

inline const engine_traits& traits_of(engine_kind engine) {
  const auto* row = std::ranges::find(engine_table, engine, &engine_traits::engine);
  ensure(row != engine_table.end(), "each engine has a row in the engine table");
  return *row;
}

} // namespace regroup::runtime
