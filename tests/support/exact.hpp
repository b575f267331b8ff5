#pragma once

// The very bits that the manual promises of the direct engine, one element at a time. Its CPU and
// GPU kernels are both held to them, and so to each other.

#include <regroup/host_data.hpp>

#include <random>

namespace regroup::test {

/// Any bits, with zeroes, infinities, NaNs, subnormals and the largest numbers common among them.
host_data awkward_data(dtype type, std::size_t count, std::mt19937_64& random);

/// For a PreMulSum, `factors` has one element for each input.
host_data exact_reduction(op reduction, const std::vector<host_data>& inputs,
                          const std::vector<host_data>& factors = {});

} // namespace regroup::test
