#include "kernels/arithmetic.hpp"
#include "tests/support/catch.hpp"
#include "tools/check/reference.hpp"

#include <cmath>
#include <limits>

namespace regroup::test {
namespace {

using namespace check;

template <class T>
T from_bits(unsigned bits) {
  return T::from_bits(static_cast<T::storage>(bits));
}

TEMPLATE_TEST_CASE("every bit pattern of a narrow float widens exactly and narrows back",
                   "[kernels]", f16, bf16, f8e4m3, f8e5m2) {
  unsigned wrong = 0;
  for (unsigned bits = 0; bits < (1U << (8 * sizeof(TestType))); ++bits) {
    const double expected = decode(dtype_of<TestType>, bits);
    const auto wide = static_cast<float>(from_bits<TestType>(bits));
    if (std::isnan(expected))
      wrong += std::isnan(wide) && std::isnan(static_cast<float>(TestType{wide})) ? 0U : 1U;
    else
      wrong += wide == expected && (std::isinf(wide) || TestType{wide}.bits() == bits) ? 0U : 1U;
  }
  CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("narrowing rounds to nearest, and ties to even", "[kernels]", f16, bf16, f8e4m3,
                   f8e5m2) {
  unsigned wrong = 0;
  unsigned below = 0;
  for (; std::isfinite(decode(dtype_of<TestType>, below + 1)); ++below) {
    const auto tie = static_cast<float>(
        (decode(dtype_of<TestType>, below) + decode(dtype_of<TestType>, below + 1)) / 2);
    const bool right = TestType{tie}.bits() == below + (below % 2) &&
                       TestType{std::nextafter(tie, 0.0F)}.bits() == below &&
                       TestType{std::nextafter(tie, INFINITY)}.bits() == below + 1;
    wrong += right ? 0U : 1U;
  }
  CHECK(wrong == 0);
  CHECK(below > 100);
}

TEST_CASE("16-bit floats overflow to infinity, and 8-bit ones saturate", "[kernels]") {
  constexpr float huge = std::numeric_limits<float>::max();
  CHECK(static_cast<float>(f16{65520.0F}) == INFINITY);
  CHECK(static_cast<float>(bf16{-huge}) == -INFINITY);
  CHECK(static_cast<float>(f8e4m3{480.0F}) == 448.0F);
  CHECK(static_cast<float>(f8e4m3{-INFINITY}) == -448.0F);
  CHECK(static_cast<float>(f8e5m2{huge}) == 57344.0F);
}

TEST_CASE("integers wrap, averages round toward zero, and -0 is below +0", "[kernels]") {
  CHECK(kernels::add{}(std::numeric_limits<int>::max(), 1) == std::numeric_limits<int>::min());
  CHECK(kernels::multiply{}(std::int8_t{-128}, std::int8_t{-1}) == -128);
  CHECK(kernels::average(-7, 2) == -3);
  CHECK(kernels::average(std::uint8_t{255}, 256) == 0);
  CHECK(std::signbit(kernels::extreme<true>{}(0.0F, -0.0F)));
  CHECK_FALSE(std::signbit(kernels::extreme<false>{}(-0.0F, 0.0F)));
}

TEST_CASE("the reference notices a result that is slightly wrong", "[kernels]") {
  const std::vector<host_data> floats{std::vector{1.0F}, std::vector{2.0F}};
  CHECK(reduction_error(op::avg, floats, std::vector{1.5F}).empty());
  CHECK_FALSE(reduction_error(op::avg, floats, std::vector{1.500001F}).empty());
  CHECK_FALSE(reduction_error(op::sum, floats, std::vector{NAN}).empty());
  const std::vector<host_data> integers{std::vector{-1}, std::vector{-2}};
  CHECK(reduction_error(op::avg, integers, std::vector{-1}).empty());
  CHECK_FALSE(reduction_error(op::avg, integers, std::vector{-2}).empty());
}

} // namespace
} // namespace regroup::test
