#pragma once

// The weights of a sum, as fractions with one denominator, so that 0.1 is a tenth exactly.

#include <cstdint>
#include <string>
#include <vector>

namespace regroup::cli {

/// A whole number of any size in base 2^32, with its lowest digit first.
using long_number = std::vector<std::uint32_t>;
inline constexpr unsigned digit_bits = 32;

struct numerator {
  /// It has no leading zero, and so is empty for 0.
  long_number digits;
  bool negative = false;

  int bits() const;
};

struct sum_weights {
  /// One for each input.
  std::vector<numerator> numerators;
  /// The factors of the denominator. There is at least one.
  std::vector<std::uint32_t> divisors;
};

/// Gives each of `inputs` the weight 1 / `denominator`.
sum_weights equal_weights(std::size_t inputs, std::size_t denominator);

/// Reads numbers such as "0.6" or "-1e-3". Throws `bad_input` for any other text.
sum_weights parse_weights(const std::vector<std::string>& texts);

} // namespace regroup::cli
