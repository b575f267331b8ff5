// regroup-simulator [COUNT [FIRST]]: runs COUNT seeds from FIRST, and shows which branches they
// took.

#include "tests/simulator/simulation.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <vector>

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto count = words.empty() ? 10'000 : std::stoull(words[0]);
  const auto first = words.size() < 2 ? 0 : std::stoull(words[1]);
  regroup::sim::marks all;
  for (std::uint64_t i = 0; i < count; ++i) {
    for (const auto& [mark, times] : regroup::sim::simulate(first + i).marks)
      all[mark] += times;
  }
  for (const auto& [mark, times] : all)
    fmt::print("{:>10}  {}\n", times, mark);
  fmt::print("{} seeds kept the contract\n", count);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(
      std::fprintf(stderr, "regroup-simulator: %s\n", error.what())); // NOLINT(*-use-std-print)
  return 1;
}
