#pragma once

#include "runtime/worker/arena_table.hpp"
#include "runtime/worker/engine.hpp"
#include "runtime/worker/port.hpp"

#include <deque>
#include <memory>
#include <vector>

namespace regroup::runtime {

/// A worker's one loop: it takes commands from the link, drives the backend and the engine, and
/// reports. It spins briefly after progress and then sleeps.
class comm_thread final : private reporter {
public:
  comm_thread(port& link, backend& device, engine& mover)
      : port_{link}, backend_{device}, engine_{mover} {}

  /// Ends only by an exception, or with the process.
  [[noreturn]] void run();

private:
  void send(const report& what, byte_view tail) override;

  activity turn();
  void execute(delivery<command>& next);
  void accept(const step& next, byte_view tail);
  void accept(const segment& next, byte_view tail);
  void create(const create_arena& wanted);
  void move_chunks();

  port& port_;
  backend& backend_;
  engine& engine_;
  arena_table arenas_;
  /// The collective steps since the last `launch`.
  std::vector<task> gathered_;
  /// Of the segment in hand.
  std::vector<std::byte*> addresses_;
  std::vector<kernels::factor> factors_;
  /// The front of each advances as its chunks move.
  std::deque<task> uploads_;
  std::deque<task> downloads_;
};

} // namespace regroup::runtime
