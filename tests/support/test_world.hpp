#pragma once

#include "tests/support/catch.hpp"
#include "tests/support/system.hpp"
#include "tools/check/trial.hpp"

#include <regroup/basic_client.hpp>
#include <regroup/inspect.hpp>
#include <regroup/node.hpp>
#include <regroup/testing/harness.hpp>

#include <memory>

namespace caf {
class actor_system;
} // namespace caf

namespace regroup {
class client;
} // namespace regroup

namespace regroup::test {

using namespace std::chrono_literals;
using namespace check;
using testing::fault_kind;
using testing::point;

inline constexpr auto direct = engine_kind::direct;
inline constexpr std::size_t mib = std::size_t{1} << 20U;

/// The backend under test: $REGROUP_TEST_BACKEND, or else the one that `automatic` chooses.
backend_kind tested_backend();

inline bool on_gpu() {
  return tested_backend() == backend_kind::cuda;
}

/// Skips the test if it returns false.
inline bool has_gpu() {
  if (!on_gpu())
    skip("it needs a GPU");
  return on_gpu();
}

/// With $REGROUP_TEST_SERVED set, each `test_world` is served, and is used through its socket.
bool is_served();

/// The backend's engine in which every rank's worker takes part: NCCL or Gloo.
inline engine_kind communicator_engine() {
  return on_gpu() ? engine_kind::nccl : engine_kind::gloo;
}

/// Runs the test case once for each engine of the backend under test.
#define EACH_ENGINE GENERATE(communicator_engine(), engine_kind::direct)

/// For the backend under test. On NCCL, ranks have GPUs of their own while they last.
config test_config(int ranks, engine_kind engine = communicator_engine());

/// NCCL takes only one thread on a GPU, so there it has one rank.
config thread_config(int ranks, engine_kind engine = engine_kind::direct);

/// Runs the test case once for each isolation.
#define EACH_ISOLATION GENERATE(isolation_kind::process, isolation_kind::thread)

/// On the direct engine, with all ranks on GPU 0.
config isolated_config(int ranks, isolation_kind isolation);

/// Nothing replaces a stopped worker in such a world, so only a deadline can end a wait.
config patient_config(int ranks, engine_kind engine = communicator_engine());

/// Buffers, and what was uploaded to them.
struct filled {
  buffer_list buffers;
  std::vector<host_data> data;
};

/// Owns a world in an actor system of its own, with workers that faults can be aimed at.
class test_world {
public:
  explicit test_world(int ranks, engine_kind engine = communicator_engine())
      : test_world{test_config(ranks, engine)} {}
  /// `prepare` runs before the world is spawned.
  explicit test_world(config settings, const std::function<void(test_world&)>& prepare = {});
  test_world(const test_world&) = delete;
  test_world& operator=(const test_world&) = delete;
  ~test_world() noexcept(false); // NOLINT(bugprone-exception-escape): as the harness

  // These two are for tests that include CAF.
  caf::actor_system& system() const;
  const client& actor_client() const;

  const basic_client& front() const;
  const basic_client* operator->() const { return &front(); }

  /// Sends `rebuild_context`, `revive` or `status` to the rank's device actor.
  template <device_request Request>
  pending<device_status> ask_device(rank_id rank, Request request) const;

  int ranks() const { return ranks_; }
  engine_kind engine() const { return engine_; }

  /// A rank whose worker takes part in any collective: `wanted`, or on the direct engine the first.
  rank_id involved(rank_id wanted) const { return engine_ == engine_kind::direct ? 0 : wanted; }

  std::mt19937_64& random() { return random_; }

  /// Lets go of the only handle to the world.
  void drop_handle();

  world_status status() const { return front().call(regroup::status{}); }
  device_status device(rank_id rank) const {
    return status().devices.at(static_cast<std::size_t>(rank));
  }

  /// One buffer of random data on each rank.
  filled fill(dtype type, std::size_t count);

  host_data read(const any_buffer& from) const { return front().call(download{from}); }

  /// Checks that every rank's output has the same bits, and that they are right.
  void check_reduced(op reduction, const std::vector<host_data>& inputs,
                     const buffer_list& outputs) const;
  void check_unchanged(const filled& original) const;

  std::vector<rank_id> everyone() const;

  pending<done> submit(const collective& request, const options& how = {}) const;

  /// Runs an all-reduce on new buffers, and checks it.
  void check_working();

  /// The failure of a request that must fail.
  template <class Request>
  failure refusal(Request request) const {
    return failure_in(front().submit(std::move(request)));
  }

  template <class T>
  static failure failure_in(const pending<T>& reply) {
    const auto outcome = reply.get();
    REQUIRE_FALSE(outcome);
    return outcome.error();
  }

  void arm(rank_id rank, point where, fault_kind what, int times = 1);
  /// Whether all that were armed there have.
  bool landed(rank_id rank, point where) const;
  testing::harness& faults() { return faults_; }

  /// Those of the flight recorder that are of this kind, and not a spare's.
  std::vector<event> events(event_kind kind) const;

  /// The faults of workers, as "rank 1 died".
  std::vector<std::string> casualties() const;

  /// Waits until every rank has its spares.
  void await_spares(int count = 1) const;

  /// Sends a signal to the rank's worker.
  void signal(rank_id rank, int number) const;

private:
  struct actors;

  int ranks_;
  engine_kind engine_;
  testing::harness faults_;
  std::mt19937_64 random_;
  std::unique_ptr<actors> actors_;
};

} // namespace regroup::test
