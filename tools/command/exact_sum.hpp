#pragma once

#include "tools/command/weights.hpp"

#include <regroup/host_data.hpp>

namespace regroup::cli {

/// A weighted sum, turned into a sum of 64-bit integers that can neither round nor overflow, and so
/// comes out the same on every engine.
///
/// Each input's element times its weight's numerator is a term. The terms of one element are
/// written in fixed point, from the lowest bit that any of them has to the highest. That nearly
/// always takes one word for a narrow type. Otherwise each word has one digit, and room for the
/// carries.
class exact_sum {
public:
  /// There is one input for each weight, and all have one type and count. It borrows both.
  exact_sum(std::span<const host_data> inputs, const sum_weights& weights);

  /// The most words that an element of this type can take.
  static std::size_t most_words(dtype type, const sum_weights& weights);

  /// The words that one input adds. They are as many for every input, and may be none.
  host_data words_of(std::size_t input) const;

  /// The elements for the sum of all inputs' words, rounded once. Throws `does_not_fit`.
  host_data result(const host_data& total, bool integers_toward_zero) const;

private:
  struct element_window {
    /// The first word counts in units of 2 to this power.
    std::int16_t exponent;
    /// None if all terms are 0, or one is not finite.
    std::uint16_t words;
  };

  template <class T>
  void choose_windows();
  template <class T>
  std::vector<std::int64_t> encode(std::span<const T> values, const numerator& weight) const;
  template <class T>
  std::vector<T> decode(std::span<const std::int64_t> total, bool integers_toward_zero) const;
  template <class T>
  T result_without_words(std::size_t index) const;

  std::span<const host_data> inputs_;
  const sum_weights& weights_;
  std::vector<element_window> windows_;
  std::size_t words_ = 0;
};

} // namespace regroup::cli
