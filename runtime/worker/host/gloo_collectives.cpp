#include "runtime/worker/host/gloo_collectives.hpp"

#include "kernels/arithmetic.hpp"
#include "runtime/link/shape.hpp"

#include <gloo/allreduce.h>
#include <gloo/reduce.h>
#include <gloo/transport/unbound_buffer.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

namespace regroup::runtime {
namespace {

using context_ptr = std::shared_ptr<gloo::Context>;

/// Elements reduced per call. Gloo counts some sizes in `int`, and widened copies stay small.
constexpr std::size_t piece_elements = std::size_t{1} << 22U;

/// Gloo's own collectives use slots with a prefix in the top byte.
constexpr std::uint64_t exchange_slot = 1;

/// Leaves the combined `data` on `root`, or without one on all members. With a `source`, which
/// needs several members, `data` is only written.
template <class T>
void combine(const context_ptr& context, op reduction, std::span<T> data, std::optional<int> root,
             const T* source = nullptr) {
  const auto prepare = [&](auto& options) {
    options.setOutput(data.data(), data.size());
    if (source != nullptr && source != data.data())
      options.setInput(const_cast<T*>(source), data.size());
    kernels::with_combiner(reduction, [&](auto pair) {
      options.setReduceFunction([pair](void* to, const void* a, const void* b, std::size_t n) {
        std::transform(static_cast<const T*>(a), static_cast<const T*>(a) + n,
                       static_cast<const T*>(b), static_cast<T*>(to), pair);
      });
    });
  };
  if (context->size == 1)
    return;
  if (root) {
    gloo::ReduceOptions options{context};
    options.setRoot(*root);
    prepare(options);
    gloo::reduce(options);
  } else {
    gloo::AllreduceOptions options{context};
    prepare(options);
    gloo::allreduce(options);
  }
}

/// An all-reduce that converts nothing needs no room of its own.
template <class T>
void reduce_plainly(const context_ptr& context, const operation& what, const T* input, T* output) {
  for (std::size_t done = 0; done < what.count; done += piece_elements) {
    const std::span piece{output + done, std::min(piece_elements, what.count - done)};
    combine(context, what.reduction, piece, std::nullopt, input + done);
    if (what.reduction == op::avg)
      std::ranges::transform(piece, piece.begin(),
                             [n = context->size](T sum) { return kernels::average(sum, n); });
  }
}

/// Reduces one block, in pieces. Narrow floats travel as f32, so that they are rounded once and a
/// partial sum cannot overflow. `output` is null on members that get no result.
template <class T>
void reduce_block(const context_ptr& context, const bound_item& work, const T* input, T* output,
                  std::optional<int> root) {
  using wide = kernels::accumulator<T>;
  const auto& what = work.item.what;
  if constexpr (std::same_as<T, wide>) {
    if (!root && !what.scaled && context->size > 1) {
      reduce_plainly(context, what, input, output);
      return;
    }
  }
  T factor{};
  std::memcpy(&factor,
              work.factor != nullptr ? static_cast<const void*>(work.factor)
                                     : &work.item.factor_bits,
              sizeof factor);
  std::vector<wide> room(std::min(piece_elements, what.count));
  for (std::size_t done = 0; done < what.count; done += piece_elements) {
    const auto piece = std::span{room}.first(std::min(piece_elements, what.count - done));
    const std::span from{input + done, piece.size()};
    if (what.scaled)
      std::ranges::transform(from, piece.begin(),
                             [factor](T x) { return kernels::scaled(x, factor); });
    else
      std::ranges::transform(from, piece.begin(), [](T x) { return static_cast<wide>(x); });
    combine(context, what.reduction, piece, root);
    if (output == nullptr)
      continue;
    if (what.reduction == op::avg)
      std::ranges::transform(piece, piece.begin(),
                             [n = context->size](wide sum) { return kernels::average(sum, n); });
    std::ranges::transform(piece, output + done, [](wide x) { return static_cast<T>(x); });
  }
}

template <class T>
void reduce(const context_ptr& context, const bound_item& work) {
  const auto* input = reinterpret_cast<const T*>(work.input);
  auto* output = reinterpret_cast<T*>(work.output);
  if (work.item.what.kind == work_kind::all_reduce) {
    reduce_block(context, work, input, output, std::nullopt);
    return;
  }
  const auto self = static_cast<std::size_t>(context->rank);
  for_each_route(work.item.what, self, static_cast<std::size_t>(context->size), {},
                 [&](std::size_t root, element_run sent, element_run /*received*/) {
                   if (sent.count != 0)
                     reduce_block(context, work, input + sent.offset,
                                  root == self ? output : nullptr, static_cast<int>(root));
                 });
}

/// Every collective that only moves bytes, as sends and receives between pairs.
void exchange(const context_ptr& context, const bound_item& work) {
  const auto self = static_cast<std::size_t>(context->rank);
  const auto size = size_of(work.item.what.type);
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> sends;
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> receives;
  for_each_route(work.item.what, self, static_cast<std::size_t>(context->size), work.counts,
                 [&](std::size_t other, element_run sent, element_run received) {
                   const auto from = [&] { return work.input + (sent.offset * size); };
                   const auto to = [&] { return work.output + (received.offset * size); };
                   if (other == self && sent.count != 0)
                     std::memmove(to(), from(), sent.count * size);
                   if (other != self && received.count != 0)
                     receives
                         .emplace_back(context->createUnboundBuffer(to(), received.count * size))
                         ->recv(static_cast<int>(other), exchange_slot);
                   if (other != self && sent.count != 0)
                     sends.emplace_back(context->createUnboundBuffer(from(), sent.count * size))
                         ->send(static_cast<int>(other), exchange_slot);
                 });
  for (const auto& buffer : receives)
    buffer->waitRecv();
  for (const auto& buffer : sends)
    buffer->waitSend();
}

} // namespace

void run_collective(const context_ptr& context, const bound_item& work) {
  const auto& what = work.item.what;
  // With one member a plain reduction is a copy, which keeps even the bits of a NaN.
  if (!shape_of(what.kind).reduces || (context->size == 1 && !what.scaled))
    exchange(context, work);
  else
    with_type(what.type, [&]<class T>(T) { reduce<T>(context, work); });
}

} // namespace regroup::runtime
