#pragma once

#include "kernels/conversion.hpp"
#include "runtime/worker/modules.hpp"

namespace regroup::runtime {

/// Where built-in operations run: the CPU, or a stream.
class workbench {
public:
  virtual ~workbench() = default;

  /// Segments that are given one after another do not depend on each other.
  virtual void run(const kernels::segment& work) = 0;
  virtual void run(const kernels::conversion& work) = 0;

  /// What is given from now on runs after all that has been.
  virtual void keep_order() = 0;
};

/// Carries out the instructions of one ticket, and keeps what there is to report.
class interpreter {
public:
  interpreter(modules& code, workbench& bench, surroundings around)
      : modules_{&code}, bench_{&bench}, around_{std::move(around)} {}

  /// Does nothing once one has failed.
  void execute(const bound_item& next);

  bool failed() const { return error_.has_value(); }

  /// Call this when the work is over. `time` is the device's.
  void report_to(reporter& out, const ticket& which, duration time = {}) const;

private:
  void dispatch(const bound_item& next);
  void combine(const bound_item& next);

  modules* modules_;
  workbench* bench_;
  surroundings around_;
  std::optional<instruction_error> error_;
};

} // namespace regroup::runtime
