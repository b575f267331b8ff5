#pragma once

#include "runtime/worker/arena_table.hpp"
#include "runtime/worker/commit_keeper.hpp"
#include "runtime/worker/engine.hpp"
#include "runtime/worker/port.hpp"
#include "runtime/worker/processor.hpp"

#include <deque>
#include <memory>
#include <vector>

namespace regroup::runtime {

/// Runs a worker's one loop: it takes commands from the link, drives the backend, the processor and
/// the engine, and reports. It spins briefly after progress and then sleeps.
class comm_thread final : private reporter {
public:
  comm_thread(port& link, arena_table& arenas, backend& device, modules& code, processor& computer,
              engine& mover);

  /// Ends only by an exception, or with the process.
  [[noreturn]] void run();

private:
  void send(const report& what, byte_view tail) override;

  activity turn();
  void execute(delivery<command>& next);
  void accept(const work_item& next, byte_view tail);
  void accept(const segment& next, byte_view tail);
  void bind_places(const segment& next, byte_view tail);
  void bind_commit(const segment& next);
  void bind_or_refuse(const segment& next, byte_view tail);
  void refuse(const segment& next, const out_of_memory& error);
  activity poll_backend();
  void measure();
  void create(const create_arena& wanted);
  void move_chunks();

  port& port_;
  arena_table& arenas_;
  backend& backend_;
  modules& modules_;
  processor& processor_;
  engine& engine_;
  commit_keeper commits_{port_.shared().gates};
  /// The engine's items since the last `start_batch`, and the processor's of the ticket in hand.
  std::vector<bound_item> gathered_;
  std::vector<bound_item> instructions_;
  time_point measured_{};
  std::uint64_t commands_taken_ = 0;
  /// These say whether more segments of a ticket are to come, and which attempt's segments are
  /// being skipped.
  bool within_ticket_ = false;
  std::uint64_t refused_attempt_ = 0;
  /// These are of the segment that is being bound.
  std::vector<std::byte*> addresses_;
  std::vector<kernels::factor> factors_;
  std::vector<std::byte*> commit_addresses_;
  /// The open transfers. The front of each queue advances as its chunks move.
  std::deque<bound_item> uploads_;
  std::deque<bound_item> downloads_;
  /// This is the latest item's `may_reside`. A transfer's own is stale once a user's kernel has
  /// overtaken it, which could keep the resident kernel, and so this thread, waiting.
  bool alone_ = false;
};

} // namespace regroup::runtime
