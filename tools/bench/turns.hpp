#pragma once

// What measurements are made of: regroup and its baseline, timed in turns.

#include "tools/bench/driver.hpp"
#include "tools/bench/measurements.hpp"

namespace regroup::bench {

using rows = std::vector<row>;
/// Takes this many times.
using timer = std::function<times(std::size_t)>;

/// Both sides take turns in short rounds, so that a machine's moods hit them alike. The first round
/// warms up.
std::pair<times, times> take_turns(const timer& own, const timer& other, std::size_t rounds,
                                   std::size_t count);

row time_row(std::string key, const std::pair<times, times>& both);

timer one_by_one(cli::running_world& world, std::vector<request> requests);

/// Each time is divided by `parts`.
timer by_hand(const std::string& loop, const std::vector<std::size_t>& arguments,
              std::size_t parts = 1);

/// Throws `unavailable` if there is none.
std::size_t gpu_of(const placement& where);

/// A world whose ranks are all where `where` has its first.
config together(config settings, const placement& where, int ranks,
                engine_kind engine = engine_kind::direct);

} // namespace regroup::bench
