#include "runtime/service/bindings.hpp"

#include <algorithm>

namespace regroup {
namespace {

/// A parameter is a handle to no world's memory. Its slot is its index, and its serial its count.
constexpr std::uint64_t parameter_world = ~std::uint64_t{0};

} // namespace

any_buffer buffer_parameter(std::size_t index, rank_id rank, dtype type, std::size_t count) {
  const auto slot = static_cast<std::uint32_t>(std::min<std::size_t>(index, runtime::none));
  return {{parameter_world, {slot, count}, 0, count, rank, type}, nullptr};
}

buffer_list buffer_parameters(std::size_t first, const buffer_list& models) {
  std::vector<any_buffer> all;
  all.reserve(models.size());
  for (const auto& model : models)
    all.push_back(buffer_parameter(first++, model.rank(), model.type(), model.count()));
  return all;
}

namespace service {

using runtime::invalid;

buffer_id bindings::bind(const buffer_id& buffer) {
  if (buffer.world != parameter_world)
    return buffer;
  const auto [index, count] = buffer.allocation;
  if (index >= buffers_.size()) {
    refuse(invalid(buffer.rank, "buffer parameter {} is used, and buffers holds {}", index,
                   buffers_.size()));
    return buffer;
  }
  buffers_used_ = std::max<std::size_t>(buffers_used_, index + 1);
  auto given = buffers_[index].id();
  if (given.rank != buffer.rank || given.type != buffer.type || given.count != count)
    refuse(invalid(buffer.rank,
                   "buffers[{}] has {} of {} on rank {}, and its parameter {} of {} on rank {}",
                   index, given.count, name_of(given.type), given.rank, count, name_of(buffer.type),
                   buffer.rank));
  given.offset += buffer.offset;
  given.count = buffer.count;
  given.out_of_range |= buffer.out_of_range;
  return given;
}

const value* bindings::bind(value_parameter parameter) {
  if (parameter.index >= values_.size()) {
    refuse(invalid(no_rank, "value parameter {} is used, and values holds {}", parameter.index,
                   values_.size()));
    return nullptr;
  }
  values_used_ = std::max(values_used_, parameter.index + 1);
  return &values_[parameter.index];
}

runtime::factor bindings::bind(runtime::factor given) {
  if (given.buffer)
    given.buffer = bind(*given.buffer);
  const auto* number =
      given.buffer || is_valid(given.type) ? nullptr : bind(value_parameter{given.bits});
  if (number == nullptr)
    return given;
  const auto type = number->type();
  if (!type) {
    refuse(invalid(no_rank, "values[{}] is used as a scalar, and has no element type", given.bits));
    return given;
  }
  runtime::factor bound{*type};
  std::ranges::copy(number->bytes(), reinterpret_cast<std::byte*>(&bound.bits));
  return bound;
}

std::optional<failure> bindings::check_all_used() const {
  if (buffers_used_ == buffers_.size() && values_used_ == values_.size())
    return std::nullopt;
  return invalid(no_rank, "buffers holds {} and values {}, but the sequence takes {} and {}",
                 buffers_.size(), values_.size(), buffers_used_, values_used_);
}

void bindings::refuse(failure why) {
  if (!problem_)
    problem_ = std::move(why);
}

} // namespace service
} // namespace regroup
