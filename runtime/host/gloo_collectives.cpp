#include "runtime/host/gloo_collectives.hpp"

#include "kernels/arithmetic.hpp"

#include <gloo/allreduce.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace regroup::runtime {
namespace {

using context_ptr = std::shared_ptr<gloo::Context>;

/// Elements reduced per call. Gloo counts some sizes in `int`, and widened copies stay small.
constexpr std::size_t piece_elements = std::size_t{1} << 22U;

template <class T>
void all_reduce_piece(const context_ptr& context, op reduction, T* input, T* output,
                      std::size_t count) {
  gloo::AllreduceOptions options{context};
  if (input != output)
    options.setInput(input, count);
  options.setOutput(output, count);
  kernels::with_combiner(reduction, [&](auto combine) {
    options.setReduceFunction([combine](void* to, const void* a, const void* b, std::size_t n) {
      std::transform(static_cast<const T*>(a), static_cast<const T*>(a) + n,
                     static_cast<const T*>(b), static_cast<T*>(to), combine);
    });
  });
  gloo::allreduce(options);
  if (reduction == op::avg) {
    std::transform(output, output + count, output,
                   [ranks = context->size](T sum) { return kernels::average(sum, ranks); });
  }
}

/// Narrow floats travel as f32, so that they are rounded once and a partial sum cannot overflow.
template <class T>
void all_reduce(const context_ptr& context, op reduction, T* input, T* output, std::size_t count) {
  using wide = kernels::accumulator<T>;

  for (std::size_t done = 0; done < count; done += piece_elements) {
    const auto n = std::min(piece_elements, count - done);
    if constexpr (std::is_same_v<wide, T>) {
      all_reduce_piece(context, reduction, input + done, output + done, n);
    } else {
      std::vector<wide> widened(n);
      std::transform(input + done, input + done + n, widened.begin(),
                     [](T x) { return static_cast<wide>(x); });
      all_reduce_piece(context, reduction, widened.data(), widened.data(), n);
      std::ranges::transform(widened, output + done, [](wide x) { return T{x}; });
    }
  }
}

} // namespace

void run_collective(const context_ptr& context, const task& work) {
  const auto& what = work.step.what;
  if (context->size == 1) {
    std::memmove(work.output, work.input, what.count * size_of(what.type));
    return;
  }
  with_type(what.type, [&]<class T>(T) {
    all_reduce(context, what.reduction, reinterpret_cast<T*>(work.input),
               reinterpret_cast<T*>(work.output), what.count);
  });
}

} // namespace regroup::runtime
