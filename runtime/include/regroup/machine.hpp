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
  /// The compute capability as one number, such as 90 for sm_90.
  int compute_capability = 0;
  /// The GPU's UUID, in hexadecimal. It is the same for all processes that see the card.
  std::string uuid{};
  /// Why no rank can run on this GPU, or empty if one can.
  std::string problem{};
  /// Whether the GPU is in exclusive-process mode, and takes one context at a time.
  bool exclusive = false;
  /// Whether processes reach the GPU through an MPS server.
  bool mps = false;
};

/// What a worker finds on this machine.
struct machine_info {
  bool built_with_cuda = false;
  /// The newest CUDA version that the driver supports, such as "13.0". Empty without a driver.
  std::string driver_version{};
  /// NCCL's version, or empty if NCCL cannot be loaded.
  std::string nccl_version{};
  /// Whether there is a GPU at all, usable or not.
  bool gpu_present = false;
  std::vector<gpu_info> gpus{};
  /// Why the cuda backend cannot run here, and what to do about it. Empty if it can.
  std::string cuda_problem{};
  /// Why the nccl engine cannot run here, or empty if it can. The direct engine needs no NCCL.
  std::string nccl_problem{};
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
  /// Each rank's GPU. Empty on the host backend.
  std::vector<gpu_info> gpus{};
  /// Whether NCCL takes ranks that share a GPU for different hosts, and joins them by its network.
  bool shares_over_sockets = false;
  /// How many spares each rank keeps, which is 0 where they would be of no use.
  int spares = 0;
  /// What does not hold of the contract on these GPUs, a sentence each.
  std::vector<std::string> caveats{};
  /// Whether the spares form a standby set. The direct engine has no use for one.
  bool standby = false;
};

} // namespace regroup
#pragma GCC visibility pop
