#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <utility>

namespace regroup::runtime {

/// A stage says what an entry waits for.
enum class stage : std::uint8_t {
  /// The slot holds no request.
  unused,
  /// The entry is behind earlier ones that conflict with it or precede it in its chain, or it would
  /// write what is in quarantine.
  waiting,
  /// The entry waits for its scratch, or for the memory of its new allocation.
  placing,
  /// A program waits for its workers, for room, or for another program that must run alone.
  held,
  /// A program is in a pass that needs no communicator. Other passes take the next three stages.
  computing,
  /// The entry waits for its communicator or its worker, and for room in their window.
  queued,
  /// A collective is in flight. Its in-place results go to scratch.
  running,
  /// A fault has cut a collective off, and a worker may still write what its replay needs.
  fencing,
  /// Each share is work for one worker, and is sent again if that dies. An in-place collective
  /// comes here at its commit point, to write its results.
  local,
  /// The service has been offered the range, or has it.
  leased,
};

inline constexpr std::size_t stage_count = static_cast<std::size_t>(stage::leased) + 1;

/// For each stage, this has one bit for each stage that may follow it.
inline constexpr auto stage_transitions = [] {
  std::array<unsigned, stage_count> table{};
  const auto allow = [&](stage from, std::initializer_list<stage> next) {
    for (const auto to : next)
      table.at(static_cast<std::size_t>(from)) |= 1U << static_cast<unsigned>(to);
  };
  using enum stage;
  // An entry returns to `waiting` only to shrink, and to `unused` when it retires.
  allow(unused, {waiting});
  allow(waiting, {placing, waiting, unused});
  allow(placing, {held, queued, local, leased, waiting, unused});
  allow(held, {computing, queued, waiting, unused});
  allow(computing, {computing, queued, held, waiting, unused});
  allow(queued, {running, local, computing, waiting, unused});
  allow(running, {fencing, local, computing, queued, unused});
  allow(fencing, {queued, held, computing, waiting, unused});
  allow(local, {unused});
  allow(leased, {unused});
  return table;
}();

constexpr bool may_follow(stage from, stage to) {
  return (stage_transitions[static_cast<std::size_t>(from)] & (1U << static_cast<unsigned>(to))) !=
         0;
}

} // namespace regroup::runtime
