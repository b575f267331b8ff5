#pragma once

#include "actors/rank_supervisor.hpp"
#include "runtime/pool/rank_observer.hpp"

namespace regroup::actors {

/// Owns a world's worker pool and the actors of its ranks, whether these are on this machine or on
/// nodes. Only the world calls it, except for `join`.
class world_ranks {
public:
  virtual ~world_ranks() = default;

  /// Makes the pool, which lasts until `stop`. Throws `request_failed` and `std::system_error`.
  virtual runtime::worker_pool& open() = 0;

  /// Places the ranks and starts their workers, in its own time.
  virtual void start(runtime::rank_sink& ledger) = 0;

  /// Throws `runtime::context_lost`.
  virtual void take(const rank_news& news, time_point now) = 0;

  /// The actor answers `crash` too.
  virtual device_actor device(rank_id rank) const = 0;

  /// After `stop`, this gives what was last known.
  virtual std::vector<node_status> nodes() const { return {}; }

  /// Lets each rank pass the point `shutdown`, if faults can strike it there.
  virtual void strike_at_shutdown(testing::injector& /*faults*/) const {}

  /// Ends the devices and the pool. `wake_up` comes when `stopped` has become true.
  virtual void stop(const failure& why) = 0;
  virtual bool stopped() const { return true; }
  /// Blocks until then, on any thread.
  virtual void join() {}
};

std::shared_ptr<world_ranks> make_local_ranks(rank_context context, runtime::rank_observer world);
std::shared_ptr<world_ranks> make_node_ranks(rank_context context, runtime::rank_observer world);

} // namespace regroup::actors
