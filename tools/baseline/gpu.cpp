// The loops that use a GPU. What they allocate ends with the process.

#include "runtime/base/os.hpp"
#include "runtime/pool/placement.hpp"
#include "runtime/pool/process/spawn.hpp"
#include "runtime/pool/worker_needs.hpp"
#include "runtime/worker/cuda/cuda.hpp"
#include "runtime/worker/cuda/launcher.hpp"
#include "runtime/worker/cuda/resident_kernel.hpp"
#include "tools/baseline/loop.hpp"
#include "tools/baseline/ranks.hpp"
#include "tools/code/image.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace regroup::baseline {
namespace {

using namespace runtime;

std::byte* random_on_device(std::size_t bytes) {
  CUdeviceptr memory = 0;
  REGROUP_CU(cuMemAlloc, &memory, bytes);
  const auto values = random_floats(std::min(bytes, 16 * mib));
  const auto period = values.size() * sizeof(float);
  const stream queue;
  for (std::size_t at = 0; at < bytes; at += period)
    REGROUP_CU(cuMemcpyHtoDAsync, memory + at, values.data(), std::min(period, bytes - at),
               queue.get());
  queue.synchronize();
  return reinterpret_cast<std::byte*>(memory); // NOLINT(performance-no-int-to-ptr)
}

void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess)
    throw std::runtime_error{nccl().ncclGetErrorString(result)};
}

/// Takes on the settings of a worker, which NCCL needs where ranks share a GPU.
void become_rank(const placement& where, rank_id rank) {
  // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread, and NCCL has read no setting yet
  const config settings{.ranks = static_cast<int>(where.devices.size()),
                        .engine = engine_kind::nccl,
                        .devices = where.devices,
                        .share_gpus = true};
  const auto spec =
      spec_for(settings, std::get<placement>(place_ranks(settings, inspect_gpus())), rank);
  for (const auto* entries : {&spec.defaults, &spec.environment}) {
    for (const auto& entry : *entries) {
      const auto equals = entry.find('=');
      ::setenv(entry.substr(0, equals).c_str(), &entry[equals + 1],
               entries == &spec.defaults ? 0 : 1);
    }
  }
  ::unsetenv("NCCL_COMM_BLOCKING"); // code written by hand blocks
  // NOLINTEND(concurrency-mt-unsafe)
  enter_context(where.devices.at(static_cast<std::size_t>(rank)));
}

ncclComm_t join(const ncclUniqueId& id, rank_id rank, int members) {
  ncclComm_t comm = nullptr;
  ncclConfig_t blocking = NCCL_CONFIG_INITIALIZER;
  check_nccl(nccl().ncclCommInitRankConfig(&comm, members, id, rank, &blocking));
  return comm;
}

CUfunction command_kernel(const char* name) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  REGROUP_CU(cuModuleLoadData, &module, code::image().data());
  REGROUP_CU(cuModuleGetFunction, &function, module, name);
  return function;
}

std::vector<std::byte*> random_buffers(std::size_t count, std::size_t bytes) {
  std::vector<std::byte*> all(count);
  std::ranges::generate(all, [&] { return random_on_device(bytes); });
  return all;
}

/// Captures what `enqueue` puts on the stream, and serves launches of that, each after `before`.
void serve_graph(const stream& queue, const std::function<void()>& enqueue,
                 const std::function<void()>& before) {
  CUgraph captured = nullptr;
  CUgraphExec graph = nullptr;
  REGROUP_CU(cuStreamBeginCapture, queue.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  enqueue();
  REGROUP_CU(cuStreamEndCapture, queue.get(), &captured);
  REGROUP_CU(cuGraphInstantiate, &graph, captured, 0);
  serve([&] {
    before();
    REGROUP_CU(cuGraphLaunch, graph, queue.get());
    queue.synchronize();
  });
}

template <class... Parameters>
void launch_block(const stream& queue, CUfunction kernel, Parameters... given) {
  std::array parameters{static_cast<void*>(&given)...};
  check(queue.launch(call_of(kernel, 1, code::block_threads, parameters.data())), "cuLaunchKernel");
}

/// Computes and reduces on one stream. It takes DEVICE COUNT ROUNDS.
class lone_rank {
public:
  explicit lone_rank(const arguments& given)
      : count_{given.at(1)}, rounds_{static_cast<std::uint32_t>(given.at(2))} {
    become_rank({backend_kind::cuda, engine_kind::nccl, {static_cast<int>(given.at(0))}}, 0);
    ncclUniqueId id{};
    check_nccl(nccl().ncclGetUniqueId(&id));
    comm_ = join(id, 0, 1);
    churn_ = command_kernel("churn");
    queue_ = std::make_unique<stream>();
  }

  stream& queue() const { return *queue_; }
  std::byte* make_buffer() const { return random_on_device(count_ * sizeof(float)); }

  void churn(const void* from, void* to) {
    std::array<void*, 3> parameters{static_cast<void*>(&from), static_cast<void*>(&to), &rounds_};
    REGROUP_CU(cuLaunchKernel, churn_, code::blocks_for(count_), 1, 1, code::block_threads, 1, 1, 0,
               queue_->get(), parameters.data(), nullptr);
  }

  void reduce(const void* from, void* to) const {
    check_nccl(nccl().ncclAllReduce(from, to, count_, ncclFloat32, ncclSum, comm_, queue_->get()));
  }

private:
  std::size_t count_;
  std::uint32_t rounds_;
  ncclComm_t comm_ = nullptr;
  CUfunction churn_ = nullptr;
  std::unique_ptr<stream> queue_;
};

/// One of two ranks, and what the first tells the second.
class pair_member {
public:
  struct briefing {
    ncclUniqueId id;
    std::size_t bytes;
    std::array<int, 2> devices;
  };

  pair_member(const briefing& told, rank_id rank) : bytes_{told.bytes} {
    become_rank({backend_kind::cuda, engine_kind::nccl, {told.devices.begin(), told.devices.end()}},
                rank);
    input_ = random_on_device(bytes_);
    output_ = random_on_device(bytes_);
    queue_ = std::make_unique<stream>();
  }

  void launch(ncclComm_t comm) const {
    check_nccl(nccl().ncclAllReduce(input_, output_, bytes_ / sizeof(float), ncclFloat32, ncclSum,
                                    comm, queue_->get()));
  }

  void reduce(ncclComm_t comm) const {
    launch(comm);
    queue_->synchronize();
  }

private:
  std::size_t bytes_;
  std::byte* input_ = nullptr;
  std::byte* output_ = nullptr;
  std::unique_ptr<stream> queue_;
};

} // namespace

void run_kernel(const arguments& given) {
  enter_context(static_cast<int>(given.at(0)));
  const auto members = static_cast<std::uint16_t>(given.at(1));
  const auto bytes = given.at(2);
  std::vector<std::vector<std::byte*>> sets(given.at(3));
  const auto launches = given.at(4);
  auto* memory = random_on_device(sets.size() * 2 * members * bytes);
  for (auto& addresses : sets) {
    for (int i = 0; i < 2 * members; ++i, memory += bytes)
      addresses.push_back(memory);
  }
  stream queue;
  launcher kernel{queue};
  serve([&] {
    for (std::size_t i = 0; i < launches; ++i) {
      kernel.run(kernels::segment{{bytes, members, members, dtype::f32}, sets[i % sets.size()]});
      kernel.launch();
    }
    queue.synchronize();
  });
}

void run_kernel_in_place(const arguments& given) {
  enter_context(static_cast<int>(given.at(0)));
  const auto members = static_cast<std::uint16_t>(given.at(1));
  const auto buffers = random_buffers(members, given.at(2));
  auto addresses = buffers;
  addresses.insert(addresses.end(), buffers.begin(), buffers.end());
  stream queue;
  launcher kernel{queue};
  serve([&] {
    kernel.run(kernels::segment{{given.at(2), members, members, dtype::f32, op::avg}, addresses});
    kernel.launch();
    queue.synchronize();
  });
}

void run_resident(const arguments& given) {
  enter_context(static_cast<int>(given.at(0)));
  const auto members = static_cast<std::uint16_t>(given.at(1));
  const auto addresses = random_buffers(2 * std::size_t{members}, given.at(2));
  resident_kernel kernel;
  serve([&] {
    kernel.run(kernels::segment{{given.at(2), members, members, dtype::f32}, addresses});
    kernel.finish();
  });
}

void run_graph(const arguments& given) {
  enter_context(static_cast<int>(given.at(0)));
  auto* mix = command_kernel("mix");
  auto* data = random_on_device(code::block_threads * sizeof(float));
  const stream queue;
  const auto enqueue = [&] {
    for (std::size_t i = 0; i < given.at(1); ++i)
      launch_block(queue, mix, data, data, std::uint64_t{code::block_threads}, std::uint32_t{1});
  };
  serve_graph(queue, enqueue, [] {});
}

void run_token(const arguments& given) {
  const lone_rank own{{given.at(0), code::block_threads, 0}};
  auto* append = command_kernel("append");
  const auto positions = given.at(2);
  constexpr auto row_bytes = code::block_threads * sizeof(float);
  const auto caches = random_buffers(given.at(1), positions * row_bytes);
  // One copy brings the position, and behind it the token into the state's first word.
  auto* state = random_on_device(2 * row_bytes) + row_bytes;
  auto* position = state - sizeof(std::uint32_t);
  auto* partial = own.make_buffer();
  const auto host = make_pinned<std::array<std::uint32_t, 2>>();
  const auto enqueue = [&] {
    REGROUP_CU(cuMemcpyHtoDAsync, device_pointer(position), host->data(), sizeof *host,
               own.queue().get());
    for (auto* cache : caches) {
      launch_block(own.queue(), append, state, cache, position, partial);
      own.reduce(partial, state);
    }
    REGROUP_CU(cuMemcpyDtoHAsync, &host->back(), device_pointer(state), sizeof(std::uint32_t),
               own.queue().get());
  };
  serve_graph(own.queue(), enqueue,
              [&] { host->front() = static_cast<std::uint32_t>((host->front() + 1) % positions); });
  std::_Exit(EXIT_SUCCESS);
}

void run_copy(const arguments& given) {
  enter_context(static_cast<int>(given.at(0)));
  const auto bytes = given.at(1);
  const auto direction = given.at(2);
  const auto near = device_pointer(random_on_device(bytes));
  const stream queue;
  CUdeviceptr far = 0;
  void* pinned = nullptr;
  if (direction == 0) {
    REGROUP_CU(cuMemAlloc, &far, bytes);
  } else {
    REGROUP_CU(cuMemHostAlloc, &pinned, bytes, 0);
    REGROUP_CU(cuMemcpyDtoHAsync, pinned, near, bytes, queue.get());
  }
  serve([&] {
    if (direction == 0)
      REGROUP_CU(cuMemcpyDtoDAsync, far, near, bytes, queue.get());
    else if (direction == 1)
      REGROUP_CU(cuMemcpyHtoDAsync, near, pinned, bytes, queue.get());
    else
      REGROUP_CU(cuMemcpyDtoHAsync, pinned, near, bytes, queue.get());
    queue.synchronize();
  });
}

void run_read_to_gpu(const std::string& path, const arguments& given) {
  enter_context(static_cast<int>(given.at(1)));
  const stream queue;
  void* pinned = nullptr;
  REGROUP_CU(cuMemHostAlloc, &pinned, given.at(0), 0);
  std::vector<CUdeviceptr> tensors;
  const auto copy = [&](std::size_t bytes) {
    REGROUP_CU(cuMemAlloc, &tensors.emplace_back(), bytes);
    REGROUP_CU(cuMemcpyHtoDAsync, tensors.back(), pinned, bytes, queue.get());
    queue.synchronize();
  };
  serve_reads(path, {static_cast<std::byte*>(pinned), given.at(0)}, copy, [&] {
    for (const auto each : std::exchange(tensors, {}))
      REGROUP_CU(cuMemFree, each);
  });
}

void run_nccl(const arguments& given) {
  const auto bytes = given.at(0);
  const bool in_place = given.at(1) != 0;
  placement where{backend_kind::cuda, engine_kind::nccl};
  for (const auto device : std::span{given}.subspan(2))
    where.devices.push_back(static_cast<int>(device));
  const ranks all{where.devices.size()};
  const auto rank = static_cast<rank_id>(all.own());
  become_rank(where, rank);
  ncclUniqueId id{};
  if (rank == 0)
    check_nccl(nccl().ncclGetUniqueId(&id));
  auto* comm = join(all.share(id), rank, static_cast<int>(where.devices.size()));
  auto* input = random_on_device(bytes);
  auto* output = in_place ? input : random_on_device(bytes);
  const stream queue;
  const auto once = [&] {
    check_nccl(nccl().ncclAllReduce(input, output, bytes / sizeof(float), ncclFloat32,
                                    in_place ? ncclAvg : ncclSum, comm, queue.get()));
    queue.synchronize();
  };
  const auto share = [&](std::uint64_t count) { return all.share(count); };
  if (rank == 0)
    serve(once, share);
  else
    follow(once, share);
  std::_Exit(EXIT_SUCCESS); // NCCL's threads are still running
}

void run_launch(const arguments& given) {
  enter_context(static_cast<int>(given.at(0)));
  auto* nothing = command_kernel("nothing");
  const stream queue;
  serve([&] {
    REGROUP_CU(cuLaunchKernel, nothing, 1, 1, 1, 1, 1, 1, 0, queue.get(), nullptr, nullptr);
    queue.synchronize();
  });
}

void run_step(const arguments& given) {
  lone_rank own{given};
  launcher axpy{own.queue()};
  auto* weights = own.make_buffer();
  auto* gradient = own.make_buffer();
  const std::array addresses{gradient, weights, weights};
  const std::array factors{kernels::factor{nullptr, std::bit_cast<std::uint32_t>(-1e-3F)},
                           kernels::factor{nullptr, std::bit_cast<std::uint32_t>(1.0F)}};
  const kernels::segment update{
      {given.at(1) * sizeof(float), 2, 1, dtype::f32, op::sum, true}, addresses, factors};
  serve([&] {
    own.churn(weights, gradient);
    own.reduce(gradient, gradient);
    axpy.run(update);
    axpy.launch();
    own.queue().synchronize();
  });
  std::_Exit(EXIT_SUCCESS);
}

void run_decode(const arguments& given) {
  lone_rank own{given};
  auto* state = own.make_buffer();
  auto* partial = own.make_buffer();
  serve([&, pairs = given.at(3)] {
    for (std::size_t i = 0; i < pairs; ++i) {
      own.churn(state, partial);
      own.reduce(partial, state);
    }
    own.queue().synchronize();
  });
  std::_Exit(EXIT_SUCCESS);
}

void run_nccl_recovery(const arguments& given) {
  pair_member::briefing told{
      {}, given.at(0), {static_cast<int>(given.at(1)), static_cast<int>(given.at(2))}};
  const pair_member own{told, 0};
  ncclComm_t comm = nullptr;
  int peer = 0;
  const auto start = [&] {
    const auto [ours, theirs] = socket_pair();
    check_nccl(nccl().ncclGetUniqueId(&told.id));
    ::send(ours.get(), &told, sizeof told, MSG_NOSIGNAL);
    peer = spawn({"/proc/self/exe", {"nccl_peer"}, own_environment()}, theirs);
    own.reduce(comm = join(told.id, 0, 2));
  };
  start();
  serve([&] {
    own.launch(comm);
    const int killed = peer;
    ::kill(killed, SIGKILL);
    check_nccl(nccl().ncclCommAbort(comm));
    start();
    ::waitpid(killed, nullptr, 0);
  });
  std::_Exit(EXIT_SUCCESS);
}

void run_nccl_peer(const arguments& /*given*/) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  pair_member::briefing told{};
  if (::recv(worker_socket_fd, &told, sizeof told, 0) != sizeof told)
    throw std::runtime_error{"the first rank has ended"};
  const pair_member own{told, 1};
  own.reduce(join(told.id, 1, 2));
  ::pause();
}

} // namespace regroup::baseline
