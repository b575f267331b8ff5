#pragma once

// The handles that stand for buffers in a sequence. They belong to no world.

#include <regroup/variable_size.hpp>

#include <limits>

namespace regroup::service {

/// A parameter's slot is its index, and its serial its count.
inline constexpr std::uint64_t parameter_world = ~std::uint64_t{0};
/// A variable slice's keeper is its `variable_slice`, and its slot counts the slices within that.
inline constexpr std::uint64_t slice_world = parameter_world - 1;
/// A variable slice has this count, which no buffer has, until it is sliced by constants.
inline constexpr std::uint64_t unknown_count = std::uint64_t{1} << 60U;
/// A copy to a handle of this world is an `into_reply`.
inline constexpr std::uint64_t reply_world = slice_world - 1;
/// No world has this id either. A server gives it to a handle that its client does not hold.
inline constexpr std::uint64_t foreign_world = reply_world - 1;

struct variable_slice {
  any_buffer whole;
  variable_size offset;
  variable_size count;
};

inline bool is_variable(const any_buffer& buffer) {
  return buffer.id().world >= slice_world;
}

/// Returns null for any other handle.
inline const variable_slice* slice_in(const any_buffer& buffer) {
  return buffer.id().world == slice_world
             ? static_cast<const variable_slice*>(buffer.keeper().get())
             : nullptr;
}

/// Returns `base + value * factor`, or else the largest size.
inline std::size_t add_product(std::size_t base, std::size_t value, std::size_t factor) {
  const bool overflows =
      __builtin_mul_overflow(value, factor, &value) || __builtin_add_overflow(base, value, &base);
  return overflows ? std::numeric_limits<std::size_t>::max() : base;
}

} // namespace regroup::service
