// The service runs a backward pass itself, with cuBLAS, and each layer's gradients are averaged
// while the next layer's are computed: example-buckets [process|thread]. Two replicas share a GPU.

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <regroup/regroup.hpp>

#include <algorithm>
#include <iostream>
#include <random>
#include <semaphore>

namespace {

using namespace regroup;

constexpr int ranks = 2;
constexpr int layers = 8;
constexpr int width = 4096;
constexpr int batch = 512;
constexpr std::size_t bucket = std::size_t{width} * width;

void check(auto status) {
  if (status != 0)
    throw std::runtime_error{"CUDA or cuBLAS returned " + std::to_string(status)};
}

std::shared_ptr<float> device_floats(std::size_t count) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(float)));
  return {static_cast<float*>(memory), cudaFree};
}

/// The service's own work, on its own stream. Inputs are small whole numbers, so sums are exact.
class model {
public:
  model() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cublasCreate(&blas_));
    check(cublasSetStream(blas_, stream_));
    std::mt19937 random{std::random_device{}()};
    std::ranges::generate(inputs_, [&] { return static_cast<float>(random() % 7) - 3; });
    check(cudaMemcpyAsync(on_device_.get(), inputs_.data(), inputs_.size() * sizeof(float),
                          cudaMemcpyHostToDevice, stream_));
  }
  model(const model&) = delete;
  model& operator=(const model&) = delete;
  ~model() {
    cublasDestroy(blas_);
    cudaStreamDestroy(stream_);
  }

  cudaStream_t stream() const { return stream_; }

  void backward(int step, int layer, rank_id rank, float* gradient) const {
    const auto scale = static_cast<float>(step);
    const float zero = 0;
    const float* x = on_device_.get() + offset(layer, rank);
    check(cublasSgemm(blas_, CUBLAS_OP_N, CUBLAS_OP_T, width, width, batch, &scale, x, width, x,
                      width, &zero, gradient, width));
  }

  /// Compares the last element of an averaged gradient with plain loops.
  void verify(int step, int layer, const float* gradient) const {
    float expected = 0;
    for (rank_id rank = 0; rank < ranks; ++rank) {
      for (std::size_t sample = 1; sample <= batch; ++sample) {
        const float x = inputs_[offset(layer, rank) + (sample * width) - 1];
        expected += static_cast<float>(step) * x * x / ranks;
      }
    }
    float found = 0;
    check(cudaMemcpy(&found, gradient + bucket - 1, sizeof found, cudaMemcpyDeviceToHost));
    if (found != expected)
      throw std::runtime_error{"the average of layer " + std::to_string(layer) + " is wrong"};
  }

private:
  static std::size_t offset(int layer, rank_id rank) {
    return static_cast<std::size_t>((layer * ranks) + rank) * width * batch;
  }

  cudaStream_t stream_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  std::vector<float> inputs_ = std::vector<float>(offset(layers, 0));
  std::shared_ptr<float> on_device_ = device_floats(inputs_.size());
};

/// With either isolation: regroup owns a layer's gradients, and the service leases them.
class leased_layer {
public:
  explicit leased_layer(client world) : world_{std::move(world)} {
    for (rank_id rank = 0; rank < ranks; ++rank)
      gradients_.push_back(world_.call(allocate{rank, dtype::f32, bucket}));
  }

  buffer_list produce(const model& net, int step, int layer) const {
    for (const auto& gradient : gradients_) {
      const auto held = world_.call(lease{gradient, usage::write});
      net.backward(step, layer, gradient.rank(), held.as<float>());
      held.end(net.stream()); // returns at once
    }
    return gradients_;
  }

  void await_return() const {}

  void verify(const model& net, int step, int layer) const {
    net.verify(step, layer, world_.call(lease{gradients_.back(), usage::read}).as<float>());
  }

private:
  client world_;
  buffer_list gradients_;
};

/// With threads: the service owns a layer's gradients, and regroup borrows them.
class lent_layer {
public:
  explicit lent_layer(client world) : world_{std::move(world)} {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    own_->ready = {event, cudaEventDestroy};
  }

  buffer_list produce(const model& net, int step, int layer) const {
    for (rank_id rank = 0; rank < ranks; ++rank)
      net.backward(step, layer, rank, gradient(rank));
    check(cudaEventRecord(own_->ready.get(), net.stream()));
    buffer_list lent;
    for (rank_id rank = 0; rank < ranks; ++rank) {
      const loan memory{gradient(rank), [own = own_] { own->returned.release(); }};
      lent.push_back(world_.call(borrow{rank, memory, dtype::f32, bucket, own_->ready.get()}));
    }
    return lent;
  }

  void await_return() const {
    for (rank_id rank = 0; rank < ranks; ++rank)
      own_->returned.acquire();
  }

  void verify(const model& net, int step, int layer) const {
    net.verify(step, layer, gradient(ranks - 1));
  }

private:
  struct owned {
    std::shared_ptr<float> gradients = device_floats(ranks * bucket);
    std::shared_ptr<CUevent_st> ready;
    std::counting_semaphore<> returned{0};
  };

  float* gradient(rank_id rank) const {
    return own_->gradients.get() + (static_cast<std::size_t>(rank) * bucket);
  }

  client world_;
  std::shared_ptr<owned> own_ = std::make_shared<owned>();
};

enum class schedule : std::uint8_t { backward_only, afterwards, overlapped };

template <class Layer>
void run_step(const client& world, const model& net, const std::vector<Layer>& all, int step,
              schedule when) {
  std::vector<buffer_list> waiting;
  std::vector<pending<done>> replies;
  const auto reduce_waiting = [&] {
    for (const auto& gradients : std::exchange(waiting, {})) {
      if (when != schedule::backward_only)
        replies.push_back(world.submit(all_reduce{gradients, op::avg}));
    }
  };
  for (int layer = layers - 1; layer >= 0; --layer) {
    waiting.push_back(all[static_cast<std::size_t>(layer)].produce(net, step, layer));
    if (when == schedule::overlapped)
      reduce_waiting();
  }
  if (when != schedule::overlapped)
    check(cudaStreamSynchronize(net.stream()));
  reduce_waiting();
  for (const auto& reply : replies)
    reply.get().value();
  std::ranges::for_each(all, &Layer::await_return);
}

template <class Layer>
void measure(const client& world, const model& net, const char* sharing) {
  using clock = std::chrono::steady_clock;
  std::vector<Layer> all;
  all.reserve(layers);
  while (all.size() < layers)
    all.emplace_back(world);
  std::cout << sharing << ", median ms a step:";
  for (const auto& [when, name] : {std::pair{schedule::backward_only, "backward only"},
                                   {schedule::afterwards, "reduced afterwards"},
                                   {schedule::overlapped, "overlapped"}}) {
    std::vector<double> times;
    for (int step = 1; step <= 21; ++step) {
      const auto start = clock::now();
      run_step(world, net, all, step, when);
      times.push_back(std::chrono::duration<double, std::milli>{clock::now() - start}.count());
      for (int layer = 0; when != schedule::backward_only && layer < layers; ++layer)
        all[static_cast<std::size_t>(layer)].verify(net, step, layer);
    }
    std::ranges::sort(times);
    std::cout << "  " << name << ' ' << times[times.size() / 2];
  }
  std::cout << '\n';
}

} // namespace

int main(int argc, char** argv) try {
  const std::string_view wanted = argc > 1 ? argv[1] : "process";
  if (wanted != "process" && wanted != "thread")
    throw std::invalid_argument{"usage: example-buckets [process|thread]"};
  const auto isolation = wanted == "thread" ? isolation_kind::thread : isolation_kind::process;
  const model net;
  caf::actor_system_config settings;
  tune_scheduler(settings);
  caf::actor_system system{settings};
  const client world{spawn_world(
      system,
      {.ranks = ranks, .devices = {0}, .share_gpus = true, .isolation = isolation, .spares = 0})};
  measure<leased_layer>(world, net, "leased");
  if (isolation == isolation_kind::thread)
    measure<lent_layer>(world, net, "borrowed");
  std::cout << "all averages are right\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
