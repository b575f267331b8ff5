// The manual's snippets that are in no other example. They are compiled, and never run.

#include <caf/all.hpp>
#include <regroup/dlpack.hpp>
#include <regroup/prometheus.hpp>
#include <regroup/regroup.hpp>
#include <regroup/testing/harness.hpp>

#include <iostream>

// NOLINTBEGIN(misc-use-internal-linkage, misc-const-correctness, bugprone-unused-local-*):
// fragments
namespace snippets {

using namespace regroup;

void fill_batch(std::span<float> batch);
void backward(float* gradient, void* stream);

/// Stands for the service's own coroutine type.
struct any_coroutine {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them so
  struct promise_type {
    any_coroutine get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
  // NOLINTEND(readability-convert-member-functions-to-static)
};

/// Its members are what the snippets take as given.
struct manual {
  void host_buffers(const any_buffer& on_device) const {
    auto staging = client.call(regroup::allocate_host{rank, regroup::dtype::f32, count});
    fill_batch(staging.as<float>());
    client.call(regroup::copy{staging, on_device}); // and copy{on_device, staging} to download
  }

  void reductions() const {
    const regroup::premul_sum weighted{{0.25F, 0.75F}}; // one scalar for each rank, or one for all
    client.submit(regroup::all_reduce{grads, weighted});
    client.submit(regroup::join{"layer3", rank, regroup::all_reduce{{gradient}}});
  }

  void computing(const buffer_list& samples, std::size_t at, std::size_t batch_size,
                 float rate) const {
    const auto code = client.call(compile_module{R"(
    __global__ void twice(float* x) { x[threadIdx.x] *= 2; })"});

    // No need to wait in between.
    client.submit(launch{code["twice"], each_rank, 1, 256, {updates(grads)}});
    client.submit(all_reduce{grads, op::avg});
    client.call(axpy{-0.1F, grads[0], weights[0]});

    const auto batch = buffer_parameters(0, samples.slice(0, batch_size));
    const sequence step{{
        launch{
            code["gradient"], each_rank, 1, width, {reads(batch), reads(weights), writes(grads)}},
        all_reduce{grads, op::avg},
        axpy{value_parameter{0}, grads[0], weights[0]},
        axpy{value_parameter{0}, grads[1], weights[1]},
    }};
    client.submit(run_sequence{step, samples.slice(at, batch_size), {-rate}, {.replayable = true}});
  }

  void sharing(void* stream, void* pointer, void* ready_event) const {
    const auto held = client.call(lease{gradient, usage::write});
    backward(held.as<float>(), stream); // your own kernels
    held.end(stream);                   // returns at once
    client.submit(all_reduce{grads});   // starts when they have finished

    const loan memory{pointer, [] { /* the memory is yours again */ }};
    const auto buffer = client.call(borrow{rank, memory, dtype::f32, count, ready_event});
  }

  DLManagedTensor* dlpack(DLManagedTensor* tensor, void* ready_event, int rows, int columns) const {
    DLManagedTensor* theirs = to_dlpack(client.call(lease{gradient}), {rows, columns});
    const auto ours = client.call(from_dlpack(rank, tensor, ready_event).value());
    return theirs;
  }

  void calling_back() const {
    client.submit(all_reduce{grads}).then([](const result<done>& reply) {
      std::cout << (reply ? "reduced" : to_string(reply.error()));
    });
  }

  any_coroutine awaiting() const {
    const auto reading = client.submit(download{gradient});
    const result<host_data> values = co_await reading;
  }

  void watching() const {
    const std::string text = to_prometheus(client.call(metrics{})); // to serve it yourself
    const auto mounted = make_collectable({client});                // for prometheus-cpp's Exposer
  }

  void holding(testing::harness& faults, std::uint64_t step_tag) const {
    const auto held = faults.hold(testing::point::before_commit, step_tag);
    auto reply = client.submit(all_reduce{grads, op::sum, {}, {.tag = step_tag}});
    faults.await(held); // the request is in flight, and stays so
    // ... cancel it, let its deadline pass, or shut your actor down
    faults.release(held);
  }

  static void configuring(int argc, char** argv) {
    caf::actor_system_config settings;
    regroup::add_options(settings);
    if (const auto problem = settings.parse(argc, argv))
      throw std::runtime_error{to_string(problem)};
    const auto chosen = regroup::read_config(settings).value();
  }

  static void tuning() {
    caf::actor_system_config settings;
    regroup::tune_scheduler(settings);
    caf::actor_system system{settings};
  }

  regroup::client client;
  buffer_list grads;
  buffer_list weights;
  any_buffer gradient;
  rank_id rank = 0;
  std::size_t count = 0;
  unsigned width = 0;
};

void requests(caf::actor_system& system, caf::event_based_actor* self, const buffer_list& grads) {
  auto world = regroup::spawn_world(system, {.ranks = 4});

  // From an actor. The world keeps the deadline, so CAF needs none.
  regroup::compat::request(self, world, regroup::all_reduce{grads, regroup::op::avg})
      .then([](const regroup::done& d) { std::cout << d.attempts; },
            [](const caf::error& e) { std::cerr << to_string(regroup::failure_of(e)); });

  // From any other thread.
  const regroup::client client{world};
  auto pending = client.submit(regroup::all_reduce{grads, regroup::op::sum});
  if (auto reply = pending.get(); !reply) // or ready(), or wait_for()
    std::cerr << to_string(reply.error());
}

world_actor with_standby(caf::actor_system& system) {
  auto world = regroup::spawn_world(system, {.ranks = 4, .recovery = recovery_policy::standby});
  return world;
}

void shrinking(caf::actor_system& system, const buffer_list& grads) {
  auto world = regroup::spawn_world(system, {.ranks = 4, .on_rank_loss = loss_policy::shrink});
  const regroup::client client{world};
  const done d = client.call(all_reduce{grads, op::avg, {}, {.may_shrink = true}});
  std::cout << "the mean of " << d.ranks.size() << " ranks\n";
}

} // namespace snippets
// NOLINTEND(misc-use-internal-linkage, misc-const-correctness, bugprone-unused-local-*)
