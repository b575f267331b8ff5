#pragma once

#include "tools/command/command.hpp"
#include "tools/command/weights.hpp"

#include <regroup/host_data.hpp>

#include <functional>

namespace regroup {
class basic_client;
} // namespace regroup

namespace regroup::cli {

/// The reduction that the flags ask for. The world does it, in a form in which the library's
/// wrapping and rounding cannot spoil the result. Threads may share one.
class reducer {
public:
  /// Throws `bad_input` if the flags do not go together.
  explicit reducer(const allreduce_flags& flags);

  /// Such as "avg" or "weighted sum".
  std::string_view name() const;

  /// Returns whether the weights are not all whole numbers.
  bool has_fractions() const { return weighted_ && weights_.divisors.front() != 1; }

  /// How many elements `run` should be given at most, which bounds its memory.
  std::size_t batch_size(dtype type) const;

  /// Takes one input for each rank, and calls `after_round` each time that it has reduced them.
  /// Throws `does_not_fit` or `request_failed`.
  host_data run(const basic_client& world, std::vector<host_data> inputs,
                const std::function<void()>& after_round) const;

private:
  host_data run_once(const basic_client& world, const std::vector<host_data>& inputs) const;

  op op_;
  bool weighted_;
  sum_weights weights_;
  std::uint64_t rounds_;
};

} // namespace regroup::cli
