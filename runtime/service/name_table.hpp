#pragma once

#include "runtime/ledger/parts/allocation_table.hpp"

#include <regroup/named_buffers.hpp>
#include <regroup/result.hpp>

#include <map>

namespace regroup::service {

inline constexpr std::size_t most_named_buffers = 16384;
inline constexpr std::size_t most_dimensions = 64;

/// Owns the names of buffers, each with a handle that keeps its buffer alive.
class name_table {
public:
  /// Keeps the name for an `allocate`, until `publish` or `abandon`.
  std::optional<failure> reserve(runtime::caller_id caller, const allocate& request);
  /// These two do nothing for a caller that has reserved no name.
  void publish(runtime::caller_id caller, const any_buffer& made);
  void abandon(runtime::caller_id caller) {
    if (!reserved_.empty())
      publish(caller, {});
  }

  /// Says why these buffers could not all have their names now, if they could not.
  std::optional<failure> check_all(std::span<const named_buffer> buffers, bool replaces) const;
  /// The buffers must have passed `check_all`.
  void add_all(std::span<const named_buffer> buffers);

  result<any_buffer> find(rank_id rank, const std::string& name) const;
  void drop(rank_id rank, const std::string& name) { buffers_.erase({rank, name}); }
  buffer_listing list(const runtime::allocation_table& memory, std::string_view prefix = {}) const;

private:
  using key = std::pair<rank_id, std::string>;

  std::optional<failure> check_free(rank_id rank, const std::string& name, bool replaces) const;

  /// The handle is empty while the name is reserved.
  std::map<key, named_buffer> buffers_;
  std::map<runtime::caller_id, key> reserved_;
};

} // namespace regroup::service
