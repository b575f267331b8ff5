#include "tools/command/weights.hpp"

#include "tools/command/command.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

namespace regroup::cli {
namespace {

/// Every `double` can be written with these.
constexpr long most_places = 1100;

/// The number `digits` * 10^`exponent`.
struct decimal {
  std::string digits;
  long exponent = 0;
  bool negative = false;
};

decimal parse_decimal(std::string text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !std::isfinite(value))
    refuse("--premul has the weight {}, which is not a finite number", in_quotes(text));
  if (text.find_first_of("xX") != std::string::npos)
    text = fmt::format("{:.{}f}", value, most_places);

  decimal number{.digits = {}, .negative = std::signbit(value)};
  const auto mark = std::min(text.find_first_of("eE"), text.size());
  if (mark != text.size())
    number.exponent = std::clamp(std::strtol(&text[mark + 1], nullptr, 10), -(1L << 30), 1L << 30);
  if (const auto point = text.find('.'); point != std::string::npos)
    number.exponent -= static_cast<long>(mark - point - 1);
  std::ranges::copy_if(text.substr(0, mark), std::back_inserter(number.digits),
                       [](char c) { return c >= '0' && c <= '9'; });
  for (; number.digits.ends_with('0'); ++number.exponent)
    number.digits.pop_back();
  if (number.digits.empty())
    number.exponent = 0;
  if (number.exponent < -most_places)
    refuse("--premul has the weight {}, with more than {} decimal places", in_quotes(text),
           most_places);
  return number;
}

long_number to_long_number(const std::string& decimal_digits) {
  long_number number;
  for (const char next : decimal_digits) {
    auto carry = static_cast<std::uint64_t>(next - '0');
    for (auto& digit : number) {
      carry += std::uint64_t{digit} * 10;
      digit = static_cast<std::uint32_t>(carry);
      carry >>= digit_bits;
    }
    if (carry != 0)
      number.push_back(static_cast<std::uint32_t>(carry));
  }
  return number;
}

} // namespace

int numerator::bits() const {
  return digits.empty()
             ? 0
             : static_cast<int>(digits.size() * digit_bits) - std::countl_zero(digits.back());
}

sum_weights equal_weights(std::size_t inputs, std::size_t denominator) {
  return {std::vector(inputs, numerator{{1}}), {static_cast<std::uint32_t>(denominator)}};
}

sum_weights parse_weights(const std::vector<std::string>& texts) {
  std::vector<decimal> numbers;
  long places = 0;
  for (const auto& text : texts)
    places = std::max(places, -numbers.emplace_back(parse_decimal(text)).exponent);

  sum_weights weights{{}, {1}};
  for (const auto& number : numbers) {
    const std::string zeros(static_cast<std::size_t>(number.exponent + places), '0');
    weights.numerators.push_back({to_long_number(number.digits + zeros), number.negative});
  }
  for (; places > 0; --places) {
    if (weights.divisors.back() == 1'000'000'000)
      weights.divisors.push_back(1);
    weights.divisors.back() *= 10;
  }
  return weights;
}

} // namespace regroup::cli
