#include "runtime/service/bindings.hpp"

#include "runtime/service/collective_reader.hpp"

#include <algorithm>
#include <cstring>

namespace regroup::service {
namespace {

using runtime::invalid;

std::optional<std::size_t> size_in(const value& given) {
  return with_type(given.type().value_or(dtype::f32),
                   [&]<class T>(T number) -> std::optional<std::size_t> {
                     if constexpr (std::integral<T>) {
                       std::memcpy(&number, given.bytes().data(), sizeof number);
                       if (std::cmp_greater_equal(number, 0))
                         return static_cast<std::size_t>(number);
                     }
                     return std::nullopt;
                   });
}

} // namespace

// NOLINTNEXTLINE(misc-no-recursion): slices are nested only a few deep
buffer_id bindings::bind(const any_buffer& buffer) {
  const auto* variable = slice_in(buffer);
  if (variable == nullptr)
    return buffer.id().world == parameter_world ? bind_parameter(buffer.id()) : buffer.id();
  const any_buffer whole{bind(variable->whole), nullptr};
  const auto offset = bind(variable->offset);
  const auto count = bind(variable->count);
  auto part = whole.slice(offset, count);
  if (part.id().out_of_range)
    refuse(invalid(buffer.rank(),
                   "these values ask for {} elements from {}, of a buffer that has {}", count,
                   offset, whole.count()));
  // The handle may have been sliced again, by constants.
  if (buffer.count() != unknown_count)
    part = part.slice(buffer.id().offset, buffer.count());
  auto bound = part.id();
  bound.out_of_range |= buffer.id().out_of_range;
  return bound;
}

std::size_t bindings::bind(const variable_size& size) {
  auto total = size.constant();
  for (const auto& [parameter, factor] : size.terms()) {
    const auto* given = bind(parameter);
    const auto number = given != nullptr ? size_in(*given) : std::nullopt;
    if (given != nullptr && !number)
      refuse(invalid(no_rank, "values[{}] is used as a size, and is negative or no integer",
                     parameter.index));
    total = add_product(total, number.value_or(0), factor);
  }
  return total;
}

std::array<std::uint32_t, 3> bindings::bind(const dimensions& fixed,
                                            std::span<const variable_size> variable) {
  std::array sizes{narrowed(fixed.x), narrowed(fixed.y), narrowed(fixed.z)};
  if (variable.size() > sizes.size())
    refuse(invalid(no_rank, "variable_grid holds {} sizes, and a grid has 3", variable.size()));
  else
    std::ranges::transform(variable, sizes.begin(),
                           [&](const auto& each) { return narrowed(bind(each)); });
  return sizes;
}

buffer_id bindings::bind_parameter(const buffer_id& buffer) {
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

runtime::factor bindings::bind(const scalar& symbol) {
  auto given = factor_of(symbol);
  if (const auto& buffer = symbol.on_device())
    given.buffer = bind(*buffer);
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

} // namespace regroup::service
