#include "runtime/service/name_table.hpp"

#include "runtime/base/names.hpp"

#include <fmt/core.h>

namespace regroup::service {

std::optional<failure> name_table::reserve(runtime::caller_id caller, rank_id rank,
                                           const std::string& name) {
  if (auto wrong = runtime::check_name("name", name))
    return wrong;
  if (buffers_.size() == most_named_buffers)
    return failure{errc::overloaded, rank,
                   fmt::format("{} buffers have names, which is the limit", buffers_.size())};
  if (!buffers_.try_emplace({rank, name}).second)
    return failure{errc::already_exists, rank,
                   fmt::format("rank {} has a buffer named {}", rank, runtime::quote(name))};
  reserved_[caller] = {rank, name};
  return std::nullopt;
}

void name_table::publish(runtime::caller_id caller, const any_buffer& made) {
  const auto known = reserved_.extract(caller);
  if (known && made.id().world != 0)
    buffers_.at(known.mapped()) = made;
  else if (known)
    buffers_.erase(known.mapped());
}

result<any_buffer> name_table::find(rank_id rank, const std::string& name) const {
  if (auto wrong = runtime::check_name("name", name))
    return std::move(*wrong);
  const auto known = buffers_.find({rank, name});
  if (known == buffers_.end() || known->second.id().world == 0)
    return failure{errc::not_found, rank,
                   fmt::format("rank {} has no buffer named {}", rank, runtime::quote(name))};
  return known->second;
}

buffer_listing name_table::list(const runtime::allocation_table& memory) const {
  buffer_listing all;
  for (const auto& [where, buffer] : buffers_) {
    if (buffer.id().world != 0)
      all.buffers.push_back({where.second, buffer, memory.is_sealed(buffer.id().allocation.slot)});
  }
  return all;
}

} // namespace regroup::service
