#include "tools/baseline/loop.hpp"

#include <bit>
#include <chrono>
#include <iostream>
#include <random>

namespace regroup::baseline {

std::vector<float> random_floats(std::size_t bytes) {
  std::minstd_rand random{std::random_device{}()};
  std::vector<float> values(bytes / sizeof(float));
  for (auto& x : values) {
    const auto bits = static_cast<std::uint32_t>(random());
    x = std::bit_cast<float>(std::rotr(bits & 0x1ffffffU, 1) | 0x3f000000U);
  }
  return values;
}

void serve_times(const std::function<std::vector<double>(std::uint64_t)>& run) {
  for (std::uint64_t count = 0; std::cin >> count && count != 0;) {
    const auto times = run(count);
    // Libraries print too, so the answer says what it is.
    std::cout << "\ntimes";
    for (const auto time : times)
      std::cout << ' ' << time;
    std::cout << '\n' << std::flush;
  }
}

void serve(const std::function<void()>& once, const std::function<void(std::uint64_t)>& announce) {
  using clock = std::chrono::steady_clock;
  serve_times([&](std::uint64_t count) {
    if (announce)
      announce(count);
    std::vector<double> times(count);
    for (auto& time : times) {
      const auto start = clock::now();
      once();
      time = std::chrono::duration<double, std::micro>{clock::now() - start}.count();
    }
    return times;
  });
  if (announce)
    announce(0);
}

void follow(const std::function<void()>& once,
            const std::function<std::uint64_t(std::uint64_t)>& hear) {
  for (auto count = hear(0); count != 0; count = hear(0)) {
    while (count-- != 0)
      once();
  }
}

} // namespace regroup::baseline
