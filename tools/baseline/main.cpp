#include "tools/baseline/loop.hpp"

#include <iostream>
#include <map>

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
