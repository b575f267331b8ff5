#include "tools/command/exact_sum.hpp"

#include "tools/command/rounding.hpp"

namespace regroup::cli {
namespace {

/// A sum in one word leaves its top two bits free, which rounding needs.
constexpr int single_word_bits = 62;

std::size_t digits_for(int bits) {
  return (static_cast<std::size_t>(bits) + digit_bits - 1) / digit_bits;
}

std::int64_t with_sign(std::uint64_t magnitude, bool negative) {
  // Signs are random, so a branch would be slow.
  const auto mask = -static_cast<std::uint64_t>(negative);
  return static_cast<std::int64_t>((magnitude ^ mask) - mask);
}

/// Writes ± `magnitude` * `factor` * 2^`shift`, with one digit in each word.
void write_digits(std::uint64_t magnitude, const long_number& factor, unsigned shift, bool negative,
                  std::span<std::int64_t> words) {
  const auto shifted = __uint128_t{magnitude} << (shift % digit_bits);
  words = words.subspan(shift / digit_bits);
  __uint128_t carry = 0;
  for (std::size_t i = 0; i < factor.size() || carry != 0; ++i, carry >>= digit_bits) {
    if (i < factor.size())
      carry += shifted * factor[i];
    words[i] = with_sign(static_cast<std::uint32_t>(carry), negative);
  }
}

/// Appends the digits of `words`, or of their negative. Returns false if that is below 0.
bool append_digits(std::span<const std::int64_t> words, bool negated, long_number& digits) {
  std::int64_t carry = 0;
  for (const auto word : words) {
    carry += negated ? -word : word;
    digits.push_back(static_cast<std::uint32_t>(carry));
    carry >>= digit_bits;
  }
  digits.push_back(static_cast<std::uint32_t>(carry));
  return carry >= 0;
}

/// The quotient has at least 32 bits, of which the lowest stands for the remainder too.
binary_number<std::uint64_t> divide_word(std::int64_t word, int exponent, std::uint32_t divisor) {
  const auto magnitude = static_cast<std::uint64_t>(std::abs(word));
  const int shift = std::countl_zero(magnitude | 1U);
  const auto dividend = magnitude << shift;
  return {(dividend / divisor) | static_cast<std::uint64_t>(dividend % divisor != 0),
          exponent - shift, word < 0};
}

/// The quotient has at least 64 bits, of which the lowest stands for the remainder too. `digits` is
/// scratch space.
binary_number<__uint128_t> divide_words(std::span<const std::int64_t> words, int exponent,
                                        const std::vector<std::uint32_t>& divisors,
                                        long_number& digits) {
  const auto below_point = divisors.size() + 2;
  digits.assign(below_point, 0);
  const bool negative = !append_digits(words, false, digits);
  if (negative) {
    digits.resize(below_point);
    append_digits(words, true, digits);
  }

  bool inexact = false;
  for (const auto divisor : divisors) {
    std::uint64_t rest = 0;
    for (auto i = digits.size(); i-- > 0;) {
      rest = (rest << digit_bits) | digits[i];
      digits[i] = static_cast<std::uint32_t>(rest / divisor);
      rest %= divisor;
    }
    inexact |= rest != 0;
  }

  __uint128_t top = 0;
  for (; !digits.empty() && top >> (3 * digit_bits) == 0; digits.pop_back())
    top = (top << digit_bits) | digits.back();
  inexact |= std::ranges::any_of(digits, [](std::uint32_t digit) { return digit != 0; });
  const int dropped = static_cast<int>(digits.size()) - static_cast<int>(below_point);
  return {top | static_cast<unsigned>(inexact), exponent + (dropped * int{digit_bits}), negative};
}

} // namespace

exact_sum::exact_sum(std::span<const host_data> inputs, const sum_weights& weights)
    : inputs_{inputs}, weights_{weights}, windows_(inputs.front().count()) {
  with_type(inputs.front().type(), [this]<class T>(T) { this->choose_windows<T>(); });
}

std::size_t exact_sum::most_words(dtype type, const sum_weights& weights) {
  const int value_bits = with_type(type, []<class T>(T) {
    if constexpr (std::integral<T>)
      return static_cast<int>(8 * sizeof(T));
    else
      return float_layout<T>::exponents + float_layout<T>::fraction_bits;
  });
  return digits_for(value_bits + std::ranges::max(weights.numerators, {}, &numerator::bits).bits());
}

host_data exact_sum::words_of(std::size_t input) const {
  return with_type(inputs_[input].type(), [&]<class T>(T) -> host_data {
    return this->encode(inputs_[input].as<T>(), weights_.numerators[input]);
  });
}

host_data exact_sum::result(const host_data& total, bool integers_toward_zero) const {
  return with_type(inputs_.front().type(), [&]<class T>(T) -> host_data {
    return this->decode<T>(total.as<std::int64_t>(), integers_toward_zero);
  });
}

template <class T>
void exact_sum::choose_windows() {
  std::vector<std::pair<std::span<const T>, int>> sources;
  sources.reserve(inputs_.size());
  for (std::size_t input = 0; input < inputs_.size(); ++input)
    sources.emplace_back(inputs_[input].as<T>(), weights_.numerators[input].bits());
  const int carry_bits = width_of(std::uint64_t{inputs_.size() - 1});

  for (std::size_t i = 0; i < windows_.size(); ++i) {
    int low = std::numeric_limits<int>::max();
    int high = std::numeric_limits<int>::min();
    bool finite = true;
    for (const auto& [values, weight_bits] : sources) {
      finite &= is_finite(values[i]);
      if (const auto value = take_apart(values[i]); value.magnitude != 0 && weight_bits != 0) {
        low = std::min(low, value.exponent);
        high = std::max(high, value.exponent + width_of(value.magnitude) + weight_bits);
      }
    }
    if (!finite || high < low)
      continue;
    const auto words = high - low + carry_bits <= single_word_bits ? 1 : digits_for(high - low);
    windows_[i] = {static_cast<std::int16_t>(low), static_cast<std::uint16_t>(words)};
    words_ += words;
  }
}

template <class T>
std::vector<std::int64_t> exact_sum::encode(std::span<const T> values,
                                            const numerator& weight) const {
  std::vector<std::int64_t> words(words_);
  if (weight.digits.empty())
    return words;
  const std::uint64_t high_digit = weight.digits.size() > 1 ? weight.digits[1] : 0;
  const auto short_weight = (high_digit << digit_bits) | weight.digits[0];

  std::size_t next = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto window = windows_[i];
    if (const auto value = take_apart(values[i]); window.words != 0 && value.magnitude != 0) {
      const auto shift = static_cast<unsigned>(value.exponent - window.exponent);
      const bool negative = value.negative != weight.negative;
      if (window.words == 1)
        words[next] = with_sign((value.magnitude * short_weight) << shift, negative);
      else
        write_digits(value.magnitude, weight.digits, shift, negative,
                     std::span{words}.subspan(next, window.words));
    }
    next += window.words;
  }
  return words;
}

template <class T>
std::vector<T> exact_sum::decode(std::span<const std::int64_t> total,
                                 bool integers_toward_zero) const {
  const auto& divisors = weights_.divisors;
  const bool word_is_enough = sizeof(T) <= 4 && divisors.size() == 1;
  std::vector<T> results(windows_.size());
  long_number scratch;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto [exponent, words] = windows_[i];
    if (words == 0) {
      results[i] = result_without_words<T>(i);
    } else if (words == 1 && word_is_enough) {
      const auto quotient = divide_word(total.front(), exponent, divisors.front());
      results[i] = fitting(round_to<T>(quotient, integers_toward_zero), i);
    } else {
      const auto quotient = divide_words(total.first(words), exponent, divisors, scratch);
      results[i] = fitting(round_to<T>(quotient, integers_toward_zero), i);
    }
    total = total.subspan(words);
  }
  return results;
}

/// The result is a zero, an infinity or a NaN, which depends on the size of no finite number.
template <class T>
T exact_sum::result_without_words(std::size_t index) const {
  if constexpr (std::integral<T>) {
    return 0;
  } else {
    double sum = -0.0;
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      const auto& weight = weights_.numerators[input];
      const double value = to_double(inputs_[input].as<T>()[index]);
      const double term = value * (weight.digits.empty() || std::isfinite(value) ? 0 : 1);
      sum += weight.negative ? -term : term;
    }
    return fitting(from_double<T>(sum), index);
  }
}

} // namespace regroup::cli
