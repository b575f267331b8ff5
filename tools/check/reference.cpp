#include "tools/check/reference.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace regroup::check {
namespace {

struct float_format {
  int exponent_bits;
  int mantissa_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

float_format format_of(dtype type) {
  switch (type) {
  case dtype::f8e4m3: return {4, 3};
  case dtype::f8e5m2: return {5, 2};
  case dtype::f16: return {5, 10};
  case dtype::bf16: return {8, 7};
  case dtype::f32: return {8, 23};
  default: return {11, 52};
  }
}

std::uint64_t bits_at(const host_data& data, std::size_t i) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &data.bytes()[i * size_of(data.type())], size_of(data.type()));
  return bits;
}

long double float_at(const host_data& data, std::size_t i) {
  if (data.type() == dtype::f32)
    return data.as<float>()[i];
  if (data.type() == dtype::f64)
    return data.as<double>()[i];
  return decode(data.type(), static_cast<unsigned>(bits_at(data, i)));
}

/// Works on 64-bit patterns, and cuts to the type's width at the end.
std::uint64_t reduce_integers(op reduction, const std::vector<host_data>& inputs,
                              const std::vector<host_data>& factors, std::size_t i) {
  const auto term = [&](std::size_t rank) {
    return bits_at(inputs[rank], i) * (factors.empty() ? 1 : bits_at(factors[rank], 0));
  };
  const auto type = inputs.front().type();
  const bool is_signed = type == dtype::i8 || type == dtype::i32 || type == dtype::i64;
  const auto spare = 64 - (8 * size_of(type));
  const auto as_signed = [&](std::uint64_t x) {
    return static_cast<std::int64_t>(x << spare) >> spare;
  };
  const auto less = [&](auto a, auto b) { return is_signed ? as_signed(a) < as_signed(b) : a < b; };
  auto total = term(0);
  for (std::size_t rank = 1; rank < inputs.size(); ++rank) {
    const auto x = term(rank);
    if (reduction == op::prod)
      total *= x;
    else if (reduction == op::min)
      total = less(x, total) ? x : total;
    else if (reduction == op::max)
      total = less(total, x) ? x : total;
    else
      total += x;
  }
  if (reduction == op::avg && is_signed)
    total = static_cast<std::uint64_t>(as_signed(total) / std::ssize(inputs));
  else if (reduction == op::avg)
    total = (total << spare >> spare) / inputs.size();
  return total << spare >> spare;
}

struct estimate {
  long double value;
  long double tolerance;
};

/// `unit` is the type's relative rounding error, and `tiny` its smallest step.
estimate reduce_floats(op reduction, const std::vector<host_data>& inputs,
                       const std::vector<host_data>& factors, std::size_t i, long double unit,
                       long double tiny) {
  const auto term = [&](std::size_t rank) {
    return float_at(inputs[rank], i) * (factors.empty() ? 1 : float_at(factors[rank], 0));
  };
  auto total = term(0);
  auto magnitude = std::abs(total);
  for (std::size_t rank = 1; rank < inputs.size(); ++rank) {
    const auto x = term(rank);
    magnitude += std::abs(x);
    if (reduction == op::prod)
      total *= x;
    else if (reduction == op::min)
      total = std::fmin(total, x);
    else if (reduction == op::max)
      total = std::fmax(total, x);
    else
      total += x;
  }
  if ((inputs.size() == 1 && factors.empty()) || reduction == op::min || reduction == op::max)
    return {total, 0};
  const auto ranks = static_cast<long double>(inputs.size());
  const auto roundings = ranks - 1 + (reduction == op::avg ? 2 : 0) + (factors.empty() ? 0 : 1);
  const auto scale = reduction == op::avg ? 1 / ranks : 1;
  const auto size = reduction == op::prod ? std::abs(total) : magnitude * scale;
  return {total * scale, (roundings * unit * size * (1 + (roundings * unit))) + (ranks * tiny)};
}

} // namespace

double decode(dtype type, unsigned bits) {
  const auto format = format_of(type);
  const int all_ones = (1 << format.exponent_bits) - 1;
  const int one = 1 << format.mantissa_bits;
  const int mantissa = static_cast<int>(bits) % one;
  const int exponent = static_cast<int>(bits) / one % (all_ones + 1);
  const double sign = static_cast<int>(bits) / one > all_ones ? -1 : 1;
  if (exponent == all_ones && (type != dtype::f8e4m3 || mantissa == one - 1))
    return mantissa == 0 ? sign * std::numeric_limits<double>::infinity() : std::nan("");
  return sign * std::ldexp(exponent == 0 ? mantissa : one + mantissa,
                           std::max(exponent, 1) - format.bias() - format.mantissa_bits);
}

host_data random_data(dtype type, std::size_t count, std::mt19937_64& random, magnitudes spread) {
  const auto size = size_of(type);
  const auto format = format_of(type);
  const auto exponent_at = static_cast<unsigned>(format.mantissa_bits);
  const auto exponent_mask = ((std::uint64_t{1} << format.exponent_bits) - 1) << exponent_at;
  auto bytes = std::make_shared<std::vector<std::byte>>(count * size);
  for (std::size_t i = 0; i < count; ++i) {
    auto bits = random();
    if (is_float(type) && spread == magnitudes::one)
      bits &= std::uint64_t{1} << ((8 * size) - 1);
    if (is_float(type)) {
      const auto exponent =
          static_cast<std::uint64_t>(format.bias()) - ((bits >> exponent_at) & 1U);
      bits = (bits & ~exponent_mask) | (exponent << exponent_at);
    }
    std::memcpy(&(*bytes)[i * size], &bits, size);
  }
  return {type, *bytes, bytes};
}

mistakes reduction_mistakes(op reduction, const std::vector<host_data>& inputs,
                            const host_data& actual, const std::vector<host_data>& factors) {
  const auto type = inputs.front().type();
  if (actual.type() != type || actual.count() != inputs.front().count())
    return {1, fmt::format("the result has {} of {}", actual.count(), name_of(actual.type()))};
  mistakes found;
  const auto format = format_of(type);
  const auto unit = std::ldexp(1.0L, -format.mantissa_bits - 1);
  const auto tiny = std::ldexp(1.0L, 1 - format.bias() - format.mantissa_bits);
  for (std::size_t i = 0; i < actual.count(); ++i) {
    if (!is_float(type)) {
      if (const auto wanted = reduce_integers(reduction, inputs, factors, i);
          bits_at(actual, i) != wanted && found.count++ == 0)
        found.first = fmt::format("element {} is {:#x}, not {:#x}", i, bits_at(actual, i), wanted);
      continue;
    }
    const auto wanted = reduce_floats(reduction, inputs, factors, i, unit, tiny);
    const auto got = float_at(actual, i);
    if (!(std::abs(got - wanted.value) <= wanted.tolerance) &&
        !(std::isnan(got) && std::isnan(wanted.value)) && found.count++ == 0)
      found.first =
          fmt::format("element {} is {}, not {} ± {}", i, got, wanted.value, wanted.tolerance);
  }
  return found;
}

std::size_t differences(const host_data& a, const host_data& b) {
  std::size_t count = 0;
  for (std::size_t i = same_bits(a, b) ? a.count() : 0; i < a.count(); ++i)
    count += bits_at(a, i) != bits_at(b, i) ? 1U : 0U;
  return count;
}

bool same_bits(const host_data& a, const host_data& b) {
  return a.type() == b.type() && a.count() == b.count() &&
         (a.count() == 0 || std::memcmp(a.bytes().data(), b.bytes().data(), a.bytes().size()) == 0);
}

host_data slice(const host_data& whole, std::size_t offset, std::size_t count) {
  const auto size = size_of(whole.type());
  return {whole.type(), whole.bytes().subspan(offset * size, count * size), whole.owner()};
}

} // namespace regroup::check
