#pragma once

// What kernels and tasks are given: values, and buffers marked with what is done to them.

#include <regroup/buffer.hpp>

#include <optional>
#include <string>
#include <variant>

#pragma GCC visibility push(default)
namespace regroup {

/// Stands, in a sequence, for `run_sequence::values[index]`.
struct value_parameter {
  std::size_t index = 0;
};

/// A type whose bytes mean the same in a worker. A pointer would not.
template <class T>
concept plain_data = std::is_trivially_copyable_v<T> && !std::is_pointer_v<std::decay_t<T>> &&
                     !std::ranges::view<T> && !std::same_as<T, value_parameter>;

/// Owns a copy of an object's bytes.
class value {
public:
  template <plain_data T>
  value(const T& object) : value{std::as_bytes(std::span{&object, 1}), alignof(T)} {
    if constexpr (element<detail::value_type_of<T>>)
      type_ = dtype_of<detail::value_type_of<T>>;
  }

  /// In a task's arguments these bytes follow the value before them with no gap.
  static value from_bytes(std::span<const std::byte> bytes) { return {bytes, 1}; }
  /// These are placed as an object of that alignment would be, which must be a power of two.
  static value from_aligned_bytes(std::span<const std::byte> bytes, std::size_t alignment) {
    return {bytes, alignment};
  }

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span{bytes_}); }
  std::size_t alignment() const { return alignment_; }
  /// The value's type, if the value is an element.
  std::optional<dtype> type() const { return type_; }

private:
  value(std::span<const std::byte> bytes, std::size_t alignment)
      : bytes_{reinterpret_cast<const char*>(bytes.data()), bytes.size()}, alignment_{alignment} {}

  /// The bytes are kept in a string, because short strings take no allocation.
  std::string bytes_;
  std::size_t alignment_;
  std::optional<dtype> type_;
};

enum class usage : std::uint8_t {
  read,
  /// The code overwrites all of the buffer, and reads only what it has itself written.
  write,
  /// The code reads and writes the buffer, or writes only some of it.
  update,
};

/// A pointer to a buffer's first element. The world orders requests, and keeps data safe, by what
/// this says, and cannot see whether the code keeps to it.
struct buffer_argument {
  /// A buffer, or a list from which each rank gets the buffer that is on it.
  using source = std::variant<any_buffer, buffer_list>;
  using range_list = std::optional<std::vector<element_range>>;

  source buffer;
  regroup::usage usage = usage::read;
  /// If ranges are given, only they are used, and other requests may use the rest meanwhile.
  range_list ranges{};
};

inline buffer_argument reads(buffer_argument::source buffer,
                             buffer_argument::range_list only = {}) {
  return {std::move(buffer), usage::read, std::move(only)};
}

inline buffer_argument writes(buffer_argument::source buffer,
                              buffer_argument::range_list only = {}) {
  return {std::move(buffer), usage::write, std::move(only)};
}

inline buffer_argument updates(buffer_argument::source buffer,
                               buffer_argument::range_list only = {}) {
  return {std::move(buffer), usage::update, std::move(only)};
}

using argument = std::variant<value, value_parameter, buffer_argument>;

} // namespace regroup
#pragma GCC visibility pop
