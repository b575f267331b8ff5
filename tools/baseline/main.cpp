#include "tools/baseline/loop.hpp"

#include <fmt/core.h>

#include <bit>
#include <chrono>
#include <iostream>
#include <map>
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

int main(int argc, char** argv) try {
  using namespace regroup::baseline;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto at_path = [&](auto loop) {
    return [&words, loop](const arguments& given) { loop(words.back(), given); };
  };
  const std::map<std::string, std::function<void(const arguments&)>> loops{
      {"mpi", run_mpi},
      {"gloo", run_gloo},
      {"round_trip", run_round_trip},
      {"socket", run_socket},
      {"served", at_path(run_served)},
      {"reattach", at_path(run_reattach)},
      {"read", at_path(run_read)},
#ifdef REGROUP_WITH_CUDA
      {"read_to_gpu", at_path(run_read_to_gpu)},
      {"kernel", run_kernel},
      {"kernel_in_place", run_kernel_in_place},
      {"resident", run_resident},
      {"graph", run_graph},
      {"token", run_token},
      {"copy", run_copy},
      {"launch", run_launch},
      {"step", run_step},
      {"decode", run_decode},
      {"nccl", run_nccl},
      {"nccl_recovery", run_nccl_recovery},
      {"nccl_peer", run_nccl_peer},
#endif
  };
  if (words.empty() || !loops.contains(words.front()))
    throw std::runtime_error{"this program is started by regroup bench, not by hand"};
  arguments given;
  for (const auto& word : std::span{words}.subspan(1)) {
    if (word.find('/') == std::string::npos)
      given.push_back(std::stoul(word));
  }
  loops.at(words.front())(given);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "regroup-baseline: " << error.what() << '\n';
  return 1;
}
