#pragma once

// A client actor that sends requests through the public API, and times them.

#include "tools/command/running_world.hpp"

#include <variant>
#include <vector>

namespace regroup::bench {

using request = std::variant<collective, group, copy, launch, run_sequence>;

/// These times are in microseconds.
using times = std::vector<double>;

/// Sends `count` requests, taking `requests` in turn, each when the one before has been answered.
/// Each time is from sending a request to its reply. Throws `request_failed` if one fails.
times time_each(cli::running_world& world, const std::vector<request>& requests, std::size_t count);

/// How the actor asks. CAF searches an actor's open requests for each reply, which plain messages
/// avoid.
enum class asking : std::uint8_t { by_request, by_message };

/// The same with `open` requests in flight. Returns the whole time divided by `count`.
double time_pipelined(cli::running_world& world, const std::vector<request>& requests,
                      std::size_t count, std::size_t open, asking how = asking::by_request);

/// The time below which this part of them lies.
double quantile(times all, double part);

inline double median(times all) {
  return quantile(std::move(all), 0.5);
}

} // namespace regroup::bench
