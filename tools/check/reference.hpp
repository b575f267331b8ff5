#pragma once

// Plain loops that say what a reduction should give. They share no arithmetic with the library.

#include <regroup/host_data.hpp>

#include <random>
#include <string>
#include <vector>

namespace regroup::check {

/// The value of a narrow float's bits, worked out from the definition of its format.
double decode(dtype type, unsigned bits);

enum class magnitudes : std::uint8_t { varied, one };

/// Any bits for integers. Floats have either sign, and a `varied` magnitude is from 1/2 to 2.
host_data random_data(dtype type, std::size_t count, std::mt19937_64& random,
                      magnitudes spread = magnitudes::varied);

/// How many elements are wrong, and a description of the first.
struct mistakes {
  std::size_t count = 0;
  std::string first{};

  void add(mistakes more) {
    if (count == 0)
      first = std::move(more.first);
    count += more.count;
  }
};

/// Compares `actual` with the reduction of `inputs`: exactly for integers, `min` and `max`, and
/// otherwise within the bound that the manual states. For a PreMulSum, `factors` has one element
/// for each input.
mistakes reduction_mistakes(op reduction, const std::vector<host_data>& inputs,
                            const host_data& actual, const std::vector<host_data>& factors = {});

/// The text is empty if there are none.
inline std::string reduction_error(op reduction, const std::vector<host_data>& inputs,
                                   const host_data& actual,
                                   const std::vector<host_data>& factors = {}) {
  return reduction_mistakes(reduction, inputs, actual, factors).first;
}

/// How many elements differ in their bits. Both have the same type and count.
std::size_t differences(const host_data& a, const host_data& b);

bool same_bits(const host_data& a, const host_data& b);

host_data slice(const host_data& whole, std::size_t offset, std::size_t count);

} // namespace regroup::check
