#include "tools/command/reducer.hpp"

#include "runtime/storage/refuse.hpp"
#include "tools/command/exact_sum.hpp"
#include "tools/command/rounding.hpp"

#include <regroup/basic_client.hpp>

namespace regroup::cli {
namespace {

constexpr std::size_t batch_words = std::size_t{1} << 21U;

/// Puts each rank's data into a new buffer on that rank.
template <class DataOf>
buffer_list upload_each(const basic_client& world, std::size_t ranks, DataOf data_of) {
  std::vector<any_buffer> buffers;
  std::vector<pending<done>> uploads;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const host_data data = data_of(rank);
    buffers.push_back(world.call(allocate{static_cast<rank_id>(rank), data.type(), data.count()}));
    uploads.push_back(world.submit(upload{buffers.back(), data}));
  }
  for (const auto& reply : uploads)
    reply.get().value();
  return buffers;
}

/// Each stage waits for the one before it, so that a deadline covers one stage.
template <class DataOf>
host_data reduce_in_world(const basic_client& world, std::size_t ranks, op how, DataOf data_of) {
  const auto buffers = upload_each(world, ranks, data_of);
  world.call(all_reduce{buffers, how});
  return world.call(download{buffers.front()});
}

/// The library's product wraps, so it is right just where the true one fits.
template <std::integral T>
void require_product_fits(const std::vector<host_data>& inputs) {
  constexpr auto too_large = __uint128_t{1} << 64U;
  for (std::size_t i = 0; i < inputs.front().count(); ++i) {
    __uint128_t magnitude = 1;
    bool negative = false;
    for (const auto& input : inputs) {
      const auto factor = take_apart(input.as<T>()[i]);
      magnitude = std::min(magnitude * factor.magnitude, too_large);
      negative ^= factor.negative;
    }
    if (!can_hold<T>(magnitude, negative))
      throw does_not_fit{i};
  }
}

template <element T>
host_data multiply_in_world(const basic_client& world, const std::vector<host_data>& inputs) {
  if constexpr (std::integral<T>) {
    require_product_fits<T>(inputs);
    return reduce_in_world(world, inputs.size(), op::prod,
                           [&](std::size_t rank) { return inputs[rank]; });
  } else {
    const auto product = reduce_in_world(world, inputs.size(), op::prod, [&](std::size_t rank) {
      std::vector<double> wide(inputs[rank].count());
      std::ranges::transform(inputs[rank].as<T>(), wide.begin(), to_double<T>);
      return wide;
    });
    std::vector<T> results;
    results.reserve(product.count());
    for (const double value : product.template as<double>())
      results.push_back(fitting(from_double<T>(value), results.size()));
    return results;
  }
}

} // namespace

reducer::reducer(const allreduce_flags& flags)
    : op_{flags.reduction}, weighted_{!flags.premul.empty()}, rounds_{flags.repeat} {
  const auto inputs = flags.inputs.size();
  if (weighted_ && op_ != op::sum)
    refuse("--premul gives a sum, so it cannot go with --op {}", name_of(op_));
  if (weighted_ && flags.premul.size() != inputs)
    refuse("--premul has {} weights for {} input files", flags.premul.size(), inputs);
  weights_ =
      weighted_ ? parse_weights(flags.premul) : equal_weights(inputs, op_ == op::avg ? inputs : 1);
}

std::string_view reducer::name() const {
  return weighted_ ? "weighted sum" : name_of(op_);
}

std::size_t reducer::batch_size(dtype type) const {
  const bool sums = op_ == op::sum || op_ == op::avg;
  return batch_words / std::max<std::size_t>(sums ? exact_sum::most_words(type, weights_) : 1, 2);
}

host_data reducer::run(const basic_client& world, std::vector<host_data> inputs,
                       const std::function<void()>& after_round) const {
  // The library would round the weights, so every round of a weighted sum starts afresh.
  auto rounds_left = rounds_;
  do {
    inputs = std::vector(inputs.size(), run_once(world, inputs));
    after_round();
  } while (--rounds_left > 0 && weighted_);
  if (rounds_left == 0)
    return inputs.front();

  const auto buffers = upload_each(world, inputs.size(), [&](std::size_t) { return inputs[0]; });
  for (; rounds_left > 0; --rounds_left) {
    // The mean of equal numbers is their maximum, which cannot overflow.
    world.call(all_reduce{buffers, op_ == op::avg ? op::max : op_});
    after_round();
  }
  return world.call(download{buffers.front()});
}

host_data reducer::run_once(const basic_client& world, const std::vector<host_data>& inputs) const {
  if (op_ == op::min || op_ == op::max)
    return reduce_in_world(world, inputs.size(), op_,
                           [&](std::size_t rank) { return inputs[rank]; });
  if (op_ == op::prod)
    return with_type(inputs.front().type(),
                     [&]<class T>(T) { return multiply_in_world<T>(world, inputs); });
  const exact_sum sum{inputs, weights_};
  const auto total = reduce_in_world(world, inputs.size(), op::sum,
                                     [&](std::size_t rank) { return sum.words_of(rank); });
  return sum.result(total, op_ == op::avg);
}

} // namespace regroup::cli
