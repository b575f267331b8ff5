#pragma once

// Injects faults into a world, for a test in any framework.

#include <regroup/config.hpp>
#include <regroup/testing/plan.hpp>

#include <atomic>
#include <exception>
#include <memory>
#include <stdexcept>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup::testing {

/// A fault was planned and has not landed, so the test has not shown what it was to show.
class fault_missed : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

using fault_id = std::uint64_t;

/// Any thread may use it. Calls that wait are not for use inside an actor.
class harness {
public:
  static constexpr std::chrono::seconds default_wait{60};

  harness();
  harness(const harness&) = delete;
  harness& operator=(const harness&) = delete;

  /// Releases all holds. Throws `fault_missed` if a fault has not landed, unless another exception
  /// is on its way or one of its calls has thrown that already.
  ~harness() noexcept(false); // NOLINT(bugprone-exception-escape)

  /// The settings for a world that accepts this harness's faults. Give them to one world at a time.
  config admit(config settings = {}) const;

  /// Arms a fault, before or after the world has been spawned. Throws `std::invalid_argument` if it
  /// could never strike, and `std::length_error` past 192 that are armed or held.
  fault_id inject(const fault& what);

  /// Arms the plan's waves in turn, after those of earlier plans.
  void follow(const plan& what);

  /// Injects a `hold`. `await` returns when the request is there.
  fault_id hold(point at, std::uint64_t tag = 0, rank_id rank = no_rank);

  /// Lets a request that is held go on. A fault that has not landed is disarmed, and not missed.
  void release(fault_id id);
  void release_all();

  /// Waits until the fault has landed, or all have. Throws `fault_missed` after `limit`.
  landing await(fault_id id, duration limit = default_wait);
  void await_all(duration limit = default_wait);

  bool landed(fault_id id) const;

  /// Returns the landings in the order in which they were noticed.
  std::vector<landing> landings() const;

  /// Those that have not landed, the ones that are armed first.
  std::vector<fault> waiting() const;

private:
  [[noreturn]] void report_missed();

  std::shared_ptr<injector> injector_;
  int exceptions_ = std::uncaught_exceptions();
  mutable std::atomic<bool> admitted_{false};
  std::atomic<bool> reported_{false};
};

} // namespace regroup::testing
#pragma GCC visibility pop
