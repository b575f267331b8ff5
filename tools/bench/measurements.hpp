#pragma once

// What `regroup bench overhead` measures.

#include <regroup/machine.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace regroup::bench {

/// A figure of regroup's beside the one that it is compared with.
struct row {
  std::string key;
  std::string unit;
  double own = 0;
  /// Missing where no comparison would mean anything.
  std::optional<double> other{};
};

struct measurement {
  std::string name;
  /// Takes the command's settings, and where a world of one rank would run. Throws `unavailable`
  /// if this machine cannot make it.
  std::function<std::vector<row>(const config&, const placement&)> run;
};

const std::vector<measurement>& all_measurements();

} // namespace regroup::bench
