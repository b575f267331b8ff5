#pragma once

#include <regroup/argument.hpp>
#include <regroup/dtype.hpp>

#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

/// Holds a number of the elements' own type: a value, or a buffer of one element on its rank. A
/// buffer is an input like any other, so its value when the request runs is what counts.
class scalar {
public:
  scalar() : scalar{0.0F} {}

  template <element T>
  scalar(T number) : type_{dtype_of<T>} {
    std::memcpy(&bits_, &number, sizeof number);
  }

  /// Such a scalar has no type until the sequence is run, and has the parameter's index as its
  /// bits.
  scalar(value_parameter later) : bits_{later.index} {}

  scalar(any_buffer buffer) : type_{buffer.type()}, buffer_{std::move(buffer)} {}

  template <element T>
  scalar(buffer<T> typed) : scalar{any_buffer{std::move(typed)}} {}

  dtype type() const { return type_; }
  std::uint64_t bits() const { return bits_; }
  const std::optional<any_buffer>& on_device() const { return buffer_; }

private:
  dtype type_ = static_cast<dtype>(all_dtypes.size());
  std::uint64_t bits_ = 0;
  std::optional<any_buffer> buffer_;
};

/// Owns the scalars of a reduction that multiplies each rank's input by that rank's scalar, and
/// sums. Copies are the same op. It frees itself, and belongs to no communicator.
class premul_sum {
public:
  /// Takes one scalar for each rank that takes part, in order, or a single one for all.
  explicit premul_sum(std::vector<scalar> scalars);

  /// Lets go of the scalars. A request made from the op after this is refused, and one made before
  /// is not affected. It may be called again, and from any thread.
  void destroy() const;

  /// Returns null once the op has been destroyed.
  std::shared_ptr<const std::vector<scalar>> scalars() const;

private:
  struct state;

  std::shared_ptr<state> state_;
};

/// Holds what a request reduces with: an `op` or a `premul_sum`.
class reduction {
public:
  reduction(op plain = op::sum) : plain_{plain} {}
  reduction(const premul_sum& scaled) : premultiplied_{true}, scalars_{scaled.scalars()} {}

  /// Returns `sum` for a `premul_sum`.
  op plain() const { return plain_; }
  bool premultiplied() const { return premultiplied_; }
  const std::vector<scalar>* scalars() const { return scalars_.get(); }

private:
  op plain_ = op::sum;
  bool premultiplied_ = false;
  std::shared_ptr<const std::vector<scalar>> scalars_;
};

} // namespace regroup
#pragma GCC visibility pop
