#pragma once

#include "runtime/ledger/call.hpp"
#include "runtime/service/parameters.hpp"

#include <regroup/compute.hpp>

namespace regroup::service {

/// What does not fit becomes a size that validation refuses.
inline std::uint32_t narrowed(std::size_t size) {
  return static_cast<std::uint32_t>(std::min<std::size_t>(size, runtime::none));
}

/// Replaces a sequence's parameters with what one run gives for them. The first problem stays.
class bindings {
public:
  /// Makes the bindings of a request that is no sequence, and so has no parameters.
  bindings() = default;
  bindings(std::span<const any_buffer> buffers, std::span<const value> values)
      : buffers_{buffers}, values_{values} {}

  buffer_id bind(const any_buffer& buffer);
  std::size_t bind(const variable_size& size);
  /// The variable sizes take the place of the first fixed ones.
  std::array<std::uint32_t, 3> bind(const dimensions& fixed,
                                    std::span<const variable_size> variable = {});
  /// Returns null if the run gives no such value.
  const value* bind(value_parameter parameter);
  runtime::factor bind(const scalar& symbol);

  const std::optional<failure>& problem() const { return problem_; }

  /// Checks, after the last step, whether more was given than has been asked for.
  std::optional<failure> check_all_used() const;

private:
  buffer_id bind_parameter(const buffer_id& buffer);
  void refuse(failure why);

  std::span<const any_buffer> buffers_;
  std::span<const value> values_;
  std::size_t buffers_used_ = 0;
  std::size_t values_used_ = 0;
  std::optional<failure> problem_;
};

} // namespace regroup::service
