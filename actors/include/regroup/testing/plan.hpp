#pragma once

#include <regroup/testing/fault.hpp>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup::testing {

inline constexpr int plan_version = 1;
inline constexpr std::size_t largest_wave = 64;
inline constexpr std::size_t longest_plan = 100'000;

/// The faults of a wave are armed together, once all of the wave before have landed.
struct plan {
  std::vector<std::vector<fault>> waves{};
  /// What a random plan was made from. `regroup chaos` draws its requests from it too.
  std::uint64_t seed = 0;

  /// The number of faults.
  std::size_t size() const;

  friend bool operator==(const plan&, const plan&) = default;
};

struct plan_recipe {
  std::uint64_t seed = 0;
  std::size_t faults = 10;
  /// Faults are aimed at the ranks below this. With 0, each strikes whichever rank gets there
  /// first.
  int ranks = 0;
  /// An empty list stands for all but `hold`, `error`, `out_of_memory` and `client_exit`, which
  /// need particular requests.
  std::vector<fault_kind> kinds{};
  /// An empty list stands for the points that any collective passes, and those of a rebuild.
  std::vector<point> points{};
  /// A `stall` lasts this long.
  duration stall = std::chrono::milliseconds{500};
};

/// The same recipe gives the same plan on every machine. A fault whose point only a recovery passes
/// is in one wave with a kill or an error. Throws `std::invalid_argument` if no kind fits a point.
plan random_plan(const plan_recipe& recipe);

/// Says what is wrong with a plan, if anything is.
std::optional<std::string> check(const plan& what);

std::string to_json(const plan& what);

/// These throw `std::invalid_argument`, which names the field at fault.
plan parse_plan(std::string_view text);
plan load_plan(const std::filesystem::path& file);

} // namespace regroup::testing
#pragma GCC visibility pop
