#pragma once

#include <regroup/config.hpp>

#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

struct gpu_info {
  std::string name{};
  std::uint64_t memory_bytes = 0;
  /// 90 for sm_90.
  int compute_capability = 0;
  /// In hexadecimal. It is the same for all processes that see the card.
  std::string uuid{};
};

/// What a worker finds on this machine.
struct machine_info {
  bool built_with_cuda = false;
  /// The newest CUDA version that the driver supports, such as "13.0". Empty without a driver.
  std::string driver_version{};
  /// Empty if NCCL cannot be loaded.
  std::string nccl_version{};
  /// Whether there is a GPU at all, usable or not.
  bool gpu_present = false;
  std::vector<gpu_info> gpus{};
  /// Why the cuda backend cannot run here, and what to do about it. Empty if it can.
  std::string cuda_problem{};
};

/// Where the ranks of a world run, once every `automatic` is settled.
struct placement {
  backend_kind backend = backend_kind::automatic;
  engine_kind engine = engine_kind::automatic;
  /// Each rank's GPU, as its machine numbers them. Empty on the host backend.
  std::vector<int> devices{};
  /// Why this backend was chosen.
  std::string reason{};
  /// Each rank's place in `config::nodes`. Empty if there are none.
  std::vector<int> nodes{};
  /// Whether any GPU has several ranks.
  bool shares_gpus = false;
};

} // namespace regroup
#pragma GCC visibility pop
