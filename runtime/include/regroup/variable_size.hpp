#pragma once

// Offsets, lengths and grids that each run of a sequence decides.

#include <regroup/argument.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// Stands, in a sequence, for a constant plus multiples of value parameters, as in
/// `position * width + 8`. Those values must be integers, and not negative.
class variable_size {
public:
  struct term {
    value_parameter parameter;
    std::size_t factor = 1;
  };

  variable_size(std::size_t constant) : constant_{constant} {}
  variable_size(value_parameter parameter) : terms_{{parameter}} {}

  std::size_t constant() const { return constant_; }
  const std::vector<term>& terms() const { return terms_; }

  // What would overflow becomes a size that is refused.
  friend variable_size operator+(variable_size left, const variable_size& right);
  friend variable_size operator*(variable_size size, std::size_t factor);

private:
  std::size_t constant_ = 0;
  std::vector<term> terms_;
};

variable_size operator+(variable_size left, const variable_size& right);
variable_size operator*(variable_size size, std::size_t factor);

inline variable_size operator*(std::size_t factor, variable_size size) {
  return std::move(size) * factor;
}

/// Stands, in a sequence, for `count` elements of a buffer or a buffer parameter from `offset`. A
/// run is refused if they reach past its end. The handle's own `count` means nothing.
any_buffer slice(const any_buffer& whole, variable_size offset, variable_size count);
/// Returns the same slice of each buffer.
buffer_list slice(const buffer_list& wholes, const variable_size& offset,
                  const variable_size& count);

} // namespace regroup
#pragma GCC visibility pop
