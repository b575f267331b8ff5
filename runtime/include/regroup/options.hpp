#pragma once

#include <regroup/failure.hpp>
#include <regroup/ids.hpp>

#include <memory>
#include <optional>
#include <string>

#pragma GCC visibility push(default)
namespace regroup {

/// Makes the requests that are sent with it run one after another. After any of them fails, even in
/// validation, the later ones fail with `dependency_failed` and never run. Copies are the same
/// chain, which belongs to one world.
class chain {
public:
  /// Makes a value that stands for no chain.
  chain() = default;

  static chain create();

  explicit operator bool() const { return state_ != nullptr; }

  /// Returns a number that tells this chain from all others, or 0 for no chain.
  std::uint64_t id() const;

  /// The failure that broke the chain, if one has.
  std::optional<failure> broken_by() const;

  /// Makes every request sent with this chain from now on fail. The first failure stays.
  void break_with(const failure& what) const;

  friend bool operator==(const chain&, const chain&) = default;

private:
  struct state;

  std::shared_ptr<state> state_;
};

/// What any request may say about how it is run.
struct options {
  /// The time limit, counted from `client::submit`, or from when the world takes an actor's request
  /// from its mailbox. The default is `config::timeout`.
  std::optional<duration> timeout{};
  /// The deadline, for a caller that has one of its own. With a timeout too, the earlier one holds.
  std::optional<time_point> deadline{};
  regroup::chain chain{};
  /// False lets work in place overwrite its inputs directly. That saves scratch memory and a copy,
  /// but a fault then fails the request and leaves its buffers lost.
  bool all_or_nothing = true;
  /// The team that a collective runs on, and that `each_rank` means. Empty for all ranks.
  std::string team{};
  /// The tag by which `cancel` knows the request, if not 0. Requests may share one.
  std::uint64_t tag = 0;
  /// Under `loss_policy::shrink`, lets an `all_reduce`, `reduce` or `broadcast`, or a sequence
  /// with no other collective, leave out the ranks that are down, or go down while it is open. The
  /// reply says which took part.
  bool may_shrink = false;
  /// Lets a kernel, task or sequence that a fault has cut off run again. What it updates is saved
  /// first, and restored before that, and if it fails.
  bool replayable = false;
  regroup::priority priority = priority::normal;
  /// Fills in `done::device_time`, except for an upload. It costs a few microseconds.
  bool timed = false;

  friend bool operator==(const options&, const options&) = default;
};

} // namespace regroup
#pragma GCC visibility pop
