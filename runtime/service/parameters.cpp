#include "runtime/service/parameters.hpp"

#include "runtime/ledger/ids.hpp"

#include <regroup/compute.hpp>

#include <algorithm>

namespace regroup {

any_buffer buffer_parameter(std::size_t index, rank_id rank, dtype type, std::size_t count) {
  const auto slot = static_cast<std::uint32_t>(std::min<std::size_t>(index, runtime::none));
  return {{service::parameter_world, {slot, count}, 0, count, rank, type}, nullptr};
}

buffer_list buffer_parameters(std::size_t first, const buffer_list& models) {
  std::vector<any_buffer> all;
  all.reserve(models.size());
  for (const auto& model : models)
    all.push_back(buffer_parameter(first++, model.rank(), model.type(), model.count()));
  return all;
}

copy into_reply(const any_buffer& from) {
  return {from, {{service::reply_world, {}, 0, from.count(), from.rank(), from.type()}, nullptr}};
}

variable_size operator+(variable_size left, const variable_size& right) {
  left.constant_ = service::add_product(left.constant_, right.constant_, 1);
  left.terms_.insert(left.terms_.end(), right.terms_.begin(), right.terms_.end());
  return left;
}

variable_size operator*(variable_size size, std::size_t factor) {
  size.constant_ = service::add_product(0, size.constant_, factor);
  for (auto& each : size.terms_)
    each.factor = service::add_product(0, each.factor, factor);
  return size;
}

any_buffer slice(const any_buffer& whole, variable_size offset, variable_size count) {
  constexpr std::uint32_t deepest = 8;
  if (offset.terms().empty() && count.terms().empty())
    return whole.slice(offset.constant(), count.constant());
  const auto depth = service::slice_in(whole) != nullptr ? whole.id().allocation.slot + 1 : 1;
  if (depth > deepest)
    throw std::invalid_argument{"variable slices may be nested 8 deep"};
  return {{service::slice_world, {depth, 0}, 0, service::unknown_count, whole.rank(), whole.type()},
          std::make_shared<const service::variable_slice>(
              service::variable_slice{whole, std::move(offset), std::move(count)})};
}

buffer_list slice(const buffer_list& wholes, const variable_size& offset,
                  const variable_size& count) {
  std::vector<any_buffer> parts;
  parts.reserve(wholes.size());
  for (const auto& whole : wholes)
    parts.push_back(slice(whole, offset, count));
  return parts;
}

} // namespace regroup
