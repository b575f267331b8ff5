#include "tests/support/exact.hpp"

#include "tools/check/reference.hpp"

#include <cmath>
#include <cstring>
#include <limits>

namespace regroup::test {
namespace {

template <class T>
T with_bits(std::uint64_t bits) {
  T value;
  std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

template <class Number>
bool below(Number a, Number b) {
  if constexpr (std::is_floating_point_v<Number>)
    return a < b || (a == b && std::signbit(a) && !std::signbit(b));
  else
    return a < b;
}

template <class Number>
Number combine(op reduction, Number a, Number b) {
  using arithmetic = std::conditional_t<std::is_integral_v<Number>, std::uint64_t, Number>;
  if (reduction == op::min)
    return std::isnan(a) || below(b, a) ? b : a;
  if (reduction == op::max)
    return std::isnan(a) || below(a, b) ? b : a;
  if (reduction == op::prod)
    return static_cast<Number>(static_cast<arithmetic>(a) * static_cast<arithmetic>(b));
  return static_cast<Number>(static_cast<arithmetic>(a) + static_cast<arithmetic>(b));
}

template <class T>
T exact_element(op reduction, const std::vector<host_data>& inputs,
                const std::vector<host_data>& factors, std::size_t i) {
  using number = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  number total{};
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    auto x = static_cast<number>(inputs[rank].as<T>()[i]);
    if (!factors.empty())
      x = combine(op::prod, x, static_cast<number>(factors[rank].as<T>()[0]));
    total = rank == 0 ? x : combine(reduction, total, x);
  }
  if (reduction == op::avg)
    total = static_cast<number>(total / static_cast<number>(inputs.size()));
  return std::isnan(total) ? with_bits<T>(~0ULL >> (65 - (8 * sizeof(T)))) : static_cast<T>(total);
}

} // namespace

host_data awkward_data(dtype type, std::size_t count, std::mt19937_64& random) {
  const auto tame = check::random_data(type, count, random);
  return with_type(type, [&]<class T>(T) {
    constexpr auto sign = 1ULL << ((8 * sizeof(T)) - 1);
    auto values = tame.to_vector<T>();
    for (auto& x : values) {
      const auto bits = random();
      const auto kind = random() % 8;
      // All ones down to some bit: an infinity or a NaN, and just below them the largest numbers.
      const auto top = (sign - 1) & ~((sign >> (random() % 12)) - 1);
      const std::array<std::uint64_t, 4> choices{bits, bits & (sign | 3U), (bits & sign) | top,
                                                 (bits & sign) | (top - 1)};
      if (kind < choices.size())
        x = with_bits<T>(choices[kind]);
    }
    return host_data{std::move(values)};
  });
}

host_data exact_reduction(op reduction, const std::vector<host_data>& inputs,
                          const std::vector<host_data>& factors) {
  if (inputs.size() == 1 && factors.empty())
    return inputs.front();
  return with_type(inputs.front().type(), [&]<class T>(T) {
    std::vector<T> values(inputs.front().count());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = exact_element<T>(reduction, inputs, factors, i);
    return host_data{std::move(values)};
  });
}

} // namespace regroup::test
