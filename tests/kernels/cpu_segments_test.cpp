#include "kernels/cpu_segments.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/exact.hpp"
#include "tools/check/reference.hpp"

#include <hwy/targets.h>

#include <algorithm>

namespace regroup::test {
namespace {

/// Runs a segment in two ranges, into two destinations at different odd offsets.
void check_segment(op reduction, const std::vector<host_data>& inputs,
                   const std::vector<host_data>& scalars) {
  const auto type = inputs.front().type();
  const auto size = size_of(type);
  const auto bytes = inputs.front().bytes().size();
  const std::vector poison(2 * (bytes + (8 * size)), std::byte{0xa5});
  auto memory = poison;
  std::vector<std::byte*> addresses(inputs.size());
  std::ranges::transform(inputs, addresses.begin(), [](const host_data& input) {
    return const_cast<std::byte*>(input.bytes().data());
  });
  const std::array offsets{size, bytes + (4 * size)};
  for (const auto offset : offsets)
    addresses.push_back(&memory[offset]);
  std::vector<kernels::factor> factors(scalars.size());
  std::ranges::transform(scalars, factors.begin(),
                         [](const host_data& one) { return kernels::factor{one.bytes().data()}; });

  const kernels::segment work{
      {bytes, static_cast<std::uint16_t>(inputs.size()), 2, type, reduction, !scalars.empty()},
      addresses,
      factors};
  const auto cut = bytes / size / 3 * size;
  kernels::run_on_cpu(work, cut, bytes - cut);
  kernels::run_on_cpu(work, 0, cut);

  const auto result = exact_reduction(reduction, inputs, scalars);
  auto expected = poison;
  for (const auto offset : offsets)
    std::ranges::copy(result.bytes(), &expected[offset]);
  CAPTURE(type, reduction, inputs.size(), scalars.size());
  CHECK((memory == expected));
}

TEST_CASE("every instruction set gives the exact bits, for every type and op", "[kernels]") {
  std::mt19937_64 random{std::random_device{}()};
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    CAPTURE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (const auto type : all_dtypes) {
      for (const std::size_t sources : {1U, 2U, 5U}) {
        std::vector<host_data> inputs;
        std::vector<host_data> scalars;
        while (inputs.size() < sources) {
          inputs.push_back(awkward_data(type, 2003, random));
          scalars.push_back(check::random_data(type, 1, random));
        }
        for (const auto reduction : all_ops)
          check_segment(reduction, inputs, {});
        check_segment(op::sum, inputs, scalars);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

} // namespace
} // namespace regroup::test
