#include "runtime/service/name_table.hpp"

#include "runtime/base/names.hpp"
#include "runtime/service/parameters.hpp"

#include <fmt/core.h>

namespace regroup::service {
namespace {

failure too_many(rank_id rank) {
  return {errc::overloaded, rank,
          fmt::format("at most {} buffers can have names", most_named_buffers)};
}

bool has_count(std::span<const std::size_t> shape, std::size_t count) {
  std::size_t product = 1;
  for (const auto size : shape)
    product = add_product(0, product, size);
  return product == count;
}

} // namespace

std::optional<failure> name_table::check_free(rank_id rank, const std::string& name,
                                              bool replaces) const {
  if (auto wrong = runtime::check_name("name", name))
    return wrong;
  const auto known = buffers_.find({rank, name});
  if (known == buffers_.end() || (replaces && known->second.buffer.id().world != 0))
    return std::nullopt;
  return failure{errc::already_exists, rank,
                 fmt::format("rank {} has a buffer named {}", rank, runtime::quote(name))};
}

std::optional<failure> name_table::reserve(runtime::caller_id caller, const allocate& request) {
  const auto& shape = request.shape.empty() ? std::vector{request.count} : request.shape;
  if (auto wrong = check_free(request.rank, request.name, false))
    return wrong;
  if (shape.size() > most_dimensions || !has_count(shape, request.count))
    return failure{errc::invalid_argument, request.rank,
                   fmt::format("shape must have count ({}) elements, in at most {} dimensions",
                               request.count, most_dimensions)};
  if (buffers_.size() == most_named_buffers)
    return too_many(request.rank);
  buffers_[reserved_[caller] = {request.rank, request.name}] = {request.name, {}, false, shape};
  return std::nullopt;
}

void name_table::publish(runtime::caller_id caller, const any_buffer& made) {
  const auto known = reserved_.extract(caller);
  if (known && made.id().world != 0)
    buffers_.at(known.mapped()).buffer = made;
  else if (known)
    buffers_.erase(known.mapped());
}

std::optional<failure> name_table::check_all(std::span<const named_buffer> buffers,
                                             bool replaces) const {
  auto count = buffers_.size();
  for (const auto& each : buffers) {
    if (auto wrong = check_free(each.buffer.rank(), each.name, replaces))
      return wrong;
    count += buffers_.contains({each.buffer.rank(), each.name}) ? 0U : 1U;
  }
  return count > most_named_buffers ? std::optional{too_many(no_rank)} : std::nullopt;
}

void name_table::add_all(std::span<const named_buffer> buffers) {
  for (const auto& each : buffers)
    buffers_[{each.buffer.rank(), each.name}] = each;
}

result<any_buffer> name_table::find(rank_id rank, const std::string& name) const {
  if (auto wrong = runtime::check_name("name", name))
    return std::move(*wrong);
  const auto known = buffers_.find({rank, name});
  if (known == buffers_.end() || known->second.buffer.id().world == 0)
    return failure{errc::not_found, rank,
                   fmt::format("rank {} has no buffer named {}", rank, runtime::quote(name))};
  return known->second.buffer;
}

buffer_listing name_table::list(const runtime::allocation_table& memory,
                                std::string_view prefix) const {
  buffer_listing all;
  for (const auto& [where, each] : buffers_) {
    if (const auto& id = each.buffer.id(); id.world != 0 && each.name.starts_with(prefix))
      all.buffers.emplace_back(each).sealed = memory.is_sealed(id.allocation.slot);
  }
  return all;
}

} // namespace regroup::service
