#pragma once

#include "actors/supervision.hpp"
#include "runtime/pool/local_workers.hpp"

namespace regroup::actors {

/// This is what a parent actor, a world or a node's session, gives to whatever has its ranks.
struct rank_context {
  caf::actor_system& system;
  /// It is sent `rank_news` and `wake_up`.
  caf::actor_addr parent;
  std::shared_ptr<runtime::worker_host> host;
  config settings;
};

/// Owns the device actors of a run of ranks on this machine, in a world or on a node. It replaces a
/// device that ends, and hands the workers that the devices start to the pool.
class rank_supervisor {
public:
  struct observer {
    /// `in_state` is set if the state or the generation may have changed.
    std::function<void(const device_status&, bool in_state)> device_changed;
    std::function<void(const event&)> fault;
  };

  /// Each device goes on from its status in `ranks`.
  rank_supervisor(rank_context context, runtime::local_workers& workers,
                  std::span<const device_status> ranks, observer parent);

  /// Has the devices start workers, now and whenever one is replaced.
  void start(std::function<runtime::worker_spec(rank_id)> spec_of);

  /// Throws `runtime::context_lost`, and `std::out_of_range` for a rank that is not here.
  void take(const rank_news& news, time_point now);

  const supervised_device& device(rank_id rank) const { return ranks_.at(index_of(rank)).device; }

  /// Lets each rank pass the point `shutdown`.
  void strike_at_shutdown(testing::injector& faults) const;

  /// Ends the devices, which give `why` to those who wait for them. No call may follow.
  void stop(const failure& why);

private:
  struct supervised {
    supervised_device device;
    device_status status;
    /// This is the worker, while the rank is up.
    process_ptr process{};
  };

  std::size_t index_of(rank_id rank) const {
    return static_cast<std::size_t>(rank) - static_cast<std::size_t>(ranks_.front().status.rank);
  }

  void spawn(supervised& rank);
  void follow(const device_context_changed& news, time_point now);
  void follow(const device_changed& news, time_point now);
  void follow(const device_ended& news, time_point now);
  void follow(const event& fault, time_point now);
  void follow(const remote::device_command& command, time_point now) const;
  /// The parent starts the probe, and takes its result.
  static void follow(const runtime::probe_result& /*found*/, time_point /*now*/) {}

  rank_context context_;
  runtime::local_workers& workers_;
  observer parent_;
  std::function<runtime::worker_spec(rank_id)> spec_of_;
  std::vector<supervised> ranks_;
};

/// Has the machine inspected, and sends the parent the result.
void start_probe(const rank_context& context);

} // namespace regroup::actors
