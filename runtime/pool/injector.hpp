#pragma once

#include "runtime/base/os.hpp"
#include "runtime/link/fault_board.hpp"

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace regroup::testing {

/// Owns the board of faults: it arms them, and keeps the record of what has landed. A harness and
/// its worlds share it, from any thread.
class injector {
public:
  injector();

  // The harness makes these calls.

  /// Throws `std::length_error` if the board is full.
  std::uint64_t arm(const fault& what);

  /// Each wave is armed when all of the one before has landed.
  void queue(const std::vector<std::vector<fault>>& waves);

  /// Ends a hold, or disarms a fault. Without an id, it does so for all.
  void withdraw(std::optional<std::uint64_t> id);

  /// Returns whether `done`, which is given all landings so far and the number of faults that have
  /// not landed, came to hold in time.
  bool wait(duration limit,
            const std::function<bool(const std::vector<landing>&, std::size_t)>& done);
  std::vector<landing> landings();
  std::vector<fault> waiting();

  // A world makes these calls.

  /// Has the bell rung whenever a fault is armed or withdrawn, which nodes must be told.
  void wake_with(std::weak_ptr<const runtime::doorbell> bell);

  const runtime::unique_fd& board_file() const { return file_; }
  runtime::fault_board& board() const;

  /// Takes note of what has struck. A fault that only the service can carry out goes to `execute`,
  /// with its worker's rank and entry, and is armed again if that returns false.
  using executor = std::function<bool(const fault&, rank_id, std::uint32_t)>;
  void serve(const executor& execute = {});

  /// Whether a fault strikes the start of this worker.
  bool spoils_spawn(rank_id rank);

private:
  struct posted {
    std::uint64_t id;
    testing::fault fault;
    runtime::fault_board::state armed;
    bool in_wave;
    bool landed = false;
  };

  std::uint64_t post(const fault& what, bool in_wave);
  void collect(const executor& execute);
  std::size_t unlanded() const;
  void ring() const;

  runtime::unique_fd file_;
  runtime::mapping memory_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::weak_ptr<const runtime::doorbell> bell_;
  /// The faults on the board, by slot. A hold stays until it is withdrawn.
  std::map<std::size_t, posted> posted_;
  std::deque<std::vector<fault>> waves_;
  std::vector<landing> landings_;
  std::uint64_t last_id_ = 0;
};

} // namespace regroup::testing
