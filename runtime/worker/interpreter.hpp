#pragma once

#include "kernels/conversion.hpp"
#include "runtime/worker/modules.hpp"
#include "runtime/worker/stored_sequence.hpp"

namespace regroup::runtime {

/// Where built-in operations run: the CPU, or a stream.
class workbench {
public:
  virtual ~workbench() = default;

  /// Segments that are given one after another do not depend on each other.
  virtual void run(const kernels::segment& work) = 0;
  virtual void run(const kernels::conversion& work) = 0;
  /// Either side may be host memory that a kernel cannot reach.
  virtual void transfer(std::byte* to, const std::byte* from, std::size_t bytes) = 0;

  /// Returns `most_returned_bytes` of host memory that segments can write to.
  virtual std::shared_ptr<std::byte> borrow_staging() = 0;

  /// What is given from now on runs after all that has been.
  virtual void keep_order() = 0;
};

/// Runs several steps of a stored sequence at once.
class graph_player {
public:
  virtual ~graph_player() = default;

  /// Queues steps from `first` on for the ticket of `head`, and returns how many. With 0, that step
  /// must be carried out by itself.
  virtual std::size_t play(const std::shared_ptr<stored_part>& part, std::size_t first,
                           const work_item& head, const surroundings& around) = 0;
};

/// Carries out the instructions of one ticket, and keeps what there is to report.
class interpreter {
public:
  interpreter(modules& code, workbench& bench, surroundings around, graph_player* graphs = nullptr)
      : modules_{&code}, bench_{&bench}, graphs_{graphs}, around_{std::move(around)} {}

  /// Carries out a whole ticket, unless it finds its gate closed.
  void execute_all(std::span<const bound_item> items, gates& shared);

  /// Does nothing once one has failed. Of a stored sequence, it only prepares for `go_on`.
  void execute(const bound_item& next);
  bool in_sequence() const { return part_ != nullptr; }
  /// Queues the next step of a stored sequence, or its next graph.
  void go_on();

  bool failed() const { return error_.has_value(); }
  bool has_returned() const { return !around_.returned.empty(); }

  /// Call this when the work is over. `time` is the device's.
  void report_to(reporter& out, const ticket& which, duration time = {}, bool resided = false);

private:
  void dispatch(const bound_item& next);
  void combine(const bound_item& next);
  void exchange(const bound_item& next);
  void fetch(const regroup_buffer& from);
  void begin_sequence(const bound_item& run);

  modules* modules_;
  workbench* bench_;
  graph_player* graphs_;
  surroundings around_;
  std::optional<instruction_error> error_;

  /// These offsets and sizes of what is returned arrive in `staging_`, at the same offsets.
  std::vector<std::pair<std::size_t, std::size_t>> fetched_;
  std::shared_ptr<std::byte> staging_;

  /// These describe the stored sequence in hand.
  std::shared_ptr<stored_part> part_;
  work_item head_;
  std::size_t next_step_ = 0;
  std::uint32_t graph_steps_ = 0;
};

} // namespace regroup::runtime
