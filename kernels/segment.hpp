#pragma once

// The one piece of work that the kernels know: reduce or copy these sources to these destinations.

#include <regroup/dtype.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace regroup::kernels {

/// A segment without its addresses. With no source it writes zeroes.
///
/// Sources are combined in order, narrow floats in f32 with one rounding at the end, and every NaN
/// comes out as the one with all bits but the sign set. So the bits of a result depend on neither
/// the processor nor on how the work is divided.
struct recipe {
  std::uint64_t bytes = 0;
  std::uint16_t sources = 0;
  std::uint16_t destinations = 0;
  dtype type = dtype::u8;
  op reduction = op::sum;
  /// Each source is first multiplied by its factor.
  bool scaled = false;

  constexpr bool copies() const { return sources <= 1 && !scaled; }
};

/// One element, at `address`, or in `bits` if that is null.
struct factor {
  const std::byte* address = nullptr;
  std::uint64_t bits = 0;
};

/// Addresses need only the alignment of an element. A destination may be a source, but no two
/// overlap in part.
struct segment {
  recipe what;
  /// The sources, and then the destinations.
  std::span<std::byte* const> addresses;
  std::span<const factor> factors{};
  /// The source and the destinations of a copy of as many bytes, which is due once this is done and
  /// its gate is passed. Only the resident kernel heeds it, and says so in the gate.
  std::span<std::byte* const> commit{};

  std::span<std::byte* const> sources() const { return addresses.first(what.sources); }
  std::span<std::byte* const> destinations() const { return addresses.last(what.destinations); }
};

} // namespace regroup::kernels
