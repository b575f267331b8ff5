#include "tests/support/stand_in_kernels.hpp"

#include "kernels/cpu_segments.hpp"
#include "kernels/gpu_ring.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

namespace regroup::test {
namespace {

using namespace kernels;

void run(const recipe& what, const std::uint64_t* operands) {
  const std::span addresses{reinterpret_cast<std::byte* const*>(operands),
                            std::size_t{what.sources} + what.destinations};
  const std::span factors{reinterpret_cast<const factor*>(std::to_address(addresses.end())),
                          what.scaled ? what.sources : 0U};
  run_on_cpu({what, addresses, factors}, 0, what.bytes);
}

void run(const table& work) {
  const auto* operands = &work.words.at(std::size_t{work.head.rows} * row_words);
  for (const auto& each :
       std::span{reinterpret_cast<const row*>(work.words.data()), work.head.rows})
    run(each.what, operands + each.operands_at);
  if (work.head.progress != nullptr)
    *work.head.progress = work.head.mark;
}

void commit(const order& given) {
  const auto* operands = &given.operands.at(given.commit_at);
  auto& own = *reinterpret_cast<gate*>(operands[0]); // NOLINT(performance-no-int-to-ptr)
  std::atomic_ref{own.reached} = operands[1];
  if (std::atomic_ref{own.state} < operands[1])
    run({given.what.bytes, 1, given.commit_destinations}, operands + 2);
}

/// Serves the orders that are there, and leaves.
void reside(const resident_start& given) {
  auto number = given.first;
  for (;; ++number) {
    const auto& cells = given.ring->slots.at(number % given.ring->slots.size());
    if (cells.back().number != number)
      break;
    std::array<std::uint64_t, order_words> words{};
    std::ranges::transform(cells, words.begin(), &order_cell::word);
    const auto next = std::bit_cast<order>(words);
    if (next.kind == order_kind::segment)
      run(next.what, next.operands.data());
    else
      run_on_cpu(*reinterpret_cast<const conversion*>(next.operands.data()));
    if (next.commit_at != 0)
      commit(next);
    *given.progress = static_cast<std::uint32_t>(number);
  }
  given.ring->left_before = number;
}

} // namespace

std::function<void()> launch_on_cpu(std::string_view kernel, void** parameters, void** extra) {
  if (extra != nullptr)
    return [work = *static_cast<const table*>(extra[1])] { run(work); };
  if (kernel == "regroup_reside")
    return [start = *static_cast<const resident_start*>(parameters[0])] { reside(start); };
  if (kernel == "regroup_copy")
    return [work = *static_cast<const lone_copy*>(parameters[0])] {
      run({std::uint64_t{work.packets} * packet_bytes, 1, 1},
          std::array{work.from, work.to}.data());
    };
  return [work = *static_cast<const conversion*>(parameters[0])] { run_on_cpu(work); };
}

} // namespace regroup::test
