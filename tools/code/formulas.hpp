#pragma once

// What the command's own kernels and tasks compute. nvcc and the host's compiler both read this.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define REGROUP_ANYWHERE __host__ __device__
#else
#define REGROUP_ANYWHERE
#endif

namespace regroup::code {

/// Applied twice or not at all, it gives another result.
constexpr std::uint32_t mixed(std::uint32_t x, std::uint32_t key) {
  return (3 * x) + key;
}

/// The demo's model: a network with one hidden layer that learns a smooth function of made-up data.
namespace toy {

inline constexpr std::size_t inputs = 8;
inline constexpr std::size_t hidden = 32;
/// A hidden unit has its input weights, its bias and its output weight.
inline constexpr std::size_t unit_size = inputs + 2;
inline constexpr std::size_t parameters = hidden * unit_size;
inline constexpr std::uint32_t batch_size = 64;

/// Returns a value from -1 to 1, which is the same for the same number.
constexpr float noise(std::uint64_t number) {
  number = (number + 1) * 0x9e3779b97f4a7c15U;
  number = (number ^ (number >> 31U)) * 0xbf58476d1ce4e5b9U;
  return (static_cast<float>((number ^ (number >> 29U)) >> 40U) / (1U << 23U)) - 1;
}

/// The last element multiplies the bias.
using sample = std::array<float, inputs + 1>;

constexpr sample sample_of(std::uint32_t batch, std::uint32_t index) {
  sample x{};
  for (std::size_t i = 0; i < inputs; ++i)
    x[i] = noise((((std::uint64_t{batch} * batch_size) + index) * inputs) + i + parameters);
  x[inputs] = 1;
  return x;
}

REGROUP_ANYWHERE inline float activation(const float* unit, const sample& x) {
  float sum = 0;
  for (std::size_t i = 0; i <= inputs; ++i)
    sum += unit[i] * x[i];
  return std::tanh(sum);
}

REGROUP_ANYWHERE inline float error(const float* weights, const sample& x) {
  float sum = -(std::sin(x[0] + x[1]) + (0.5F * x[2]) - (0.25F * x[3]));
  for (const auto* unit = weights; unit != weights + parameters; unit += unit_size)
    sum += unit[inputs + 1] * activation(unit, x);
  return sum;
}

/// One unit's part of the gradient of the mean squared error, given each sample's error.
REGROUP_ANYWHERE inline void unit_gradient(const float* unit, const float* errors,
                                           std::uint32_t batch, float* slope) {
  std::array<float, unit_size> sum{};
  for (std::uint32_t index = 0; index < batch_size; ++index) {
    const auto x = sample_of(batch, index);
    const float out = activation(unit, x);
    const float pull = 2 * errors[index] / batch_size;
    for (std::size_t i = 0; i <= inputs; ++i)
      sum[i] += pull * unit[inputs + 1] * (1 - (out * out)) * x[i];
    sum[inputs + 1] += pull * out;
  }
  for (std::size_t i = 0; i < unit_size; ++i)
    slope[i] = sum[i];
}

} // namespace toy
} // namespace regroup::code
