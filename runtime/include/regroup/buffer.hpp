#pragma once

#include <regroup/dtype.hpp>
#include <regroup/ids.hpp>

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

namespace detail {

/// Throws `std::invalid_argument` unless the types are equal.
void require_type(dtype actual, dtype wanted);

} // namespace detail

/// Shares the ownership of elements on one rank, whose type is known at run time. Copies and slices
/// are cheap, may go to any thread, and share the memory. The last one frees it, once no request
/// uses it.
class any_buffer {
public:
  any_buffer() = default;

  /// Handles come from `allocate`. `keeper` frees the allocation when it is destroyed.
  any_buffer(const buffer_id& id, std::shared_ptr<const void> keeper)
      : id_{id}, keeper_{std::move(keeper)} {}

  const buffer_id& id() const { return id_; }
  const std::shared_ptr<const void>& keeper() const { return keeper_; }
  rank_id rank() const { return id_.rank; }
  dtype type() const { return id_.type; }
  std::size_t count() const { return id_.count; }
  std::size_t bytes() const { return id_.count * size_of(id_.type); }

  /// Returns `count` elements from `offset`. Every request refuses a slice that reaches past the
  /// end.
  any_buffer slice(std::size_t offset, std::size_t count) const {
    auto part = *this;
    part.id_.out_of_range |= offset > id_.count || count > id_.count - offset;
    part.id_.offset += offset;
    part.id_.count = part.id_.out_of_range ? 0 : count;
    return part;
  }

private:
  buffer_id id_;
  std::shared_ptr<const void> keeper_;
};

/// Shares the ownership of a buffer that is known to hold `T`.
template <element T>
class buffer : public any_buffer {
public:
  buffer() = default;

  /// Throws `std::invalid_argument` if `untyped` holds another type.
  explicit buffer(any_buffer untyped) : any_buffer{std::move(untyped)} {
    detail::require_type(type(), dtype_of<T>);
  }

  buffer slice(std::size_t offset, std::size_t count) const {
    return buffer{any_buffer::slice(offset, count)};
  }
};

/// Shares the ownership of a buffer in host memory, which the service reads and writes in place and
/// `copy` moves at the speed of the bus. Keep off the elements that a request uses until it has
/// succeeded, or after a failure until `await_buffer` has.
class host_buffer : public any_buffer {
public:
  host_buffer() = default;

  /// Handles come from `allocate_host`.
  host_buffer(any_buffer handle, std::shared_ptr<std::byte> memory)
      : any_buffer{std::move(handle)}, memory_{std::move(memory)} {}

  /// The bytes stay valid while this handle or a copy lives, even if the world has ended.
  std::span<std::byte> data() const {
    return count() == 0 ? std::span<std::byte>{}
                        : std::span{memory_.get() + (id().offset * size_of(type())), bytes()};
  }

  /// Throws `std::invalid_argument` if `T` is the wrong type.
  template <element T>
  std::span<T> as() const {
    detail::require_type(type(), dtype_of<T>);
    return {reinterpret_cast<T*>(data().data()), count()};
  }

  host_buffer slice(std::size_t offset, std::size_t count) const {
    return {any_buffer::slice(offset, count), memory_};
  }

private:
  /// The start of the allocation.
  std::shared_ptr<std::byte> memory_;
};

/// Holds one buffer per rank, in the order of the ranks. Any range of buffers converts to it.
/// Copies share their items, which never change, so a list that is kept costs a request next to
/// nothing.
class buffer_list {
public:
  buffer_list() = default;
  buffer_list(std::initializer_list<any_buffer> buffers) : buffer_list{std::span{buffers}} {}

  template <std::ranges::common_range Range>
    requires std::convertible_to<std::ranges::range_value_t<Range>, any_buffer>
  buffer_list(const Range& buffers)
      : items_{std::make_shared<const std::vector<any_buffer>>(std::begin(buffers),
                                                               std::end(buffers))} {}

  const any_buffer* begin() const { return items_ ? items_->data() : nullptr; }
  const any_buffer* end() const { return begin() + size(); }
  std::size_t size() const { return items_ ? items_->size() : 0; }
  bool empty() const { return size() == 0; }
  const any_buffer& operator[](std::size_t index) const { return (*items_)[index]; }
  const any_buffer& front() const { return items_->front(); }
  const any_buffer& back() const { return items_->back(); }

  /// Copies of the list stay as they are.
  void push_back(any_buffer buffer) {
    std::vector<any_buffer> longer(begin(), end());
    longer.push_back(std::move(buffer));
    items_ = std::make_shared<const std::vector<any_buffer>>(std::move(longer));
  }

  void clear() { items_.reset(); }

  /// Returns the same slice of each buffer.
  buffer_list slice(std::size_t offset, std::size_t count) const {
    std::vector<any_buffer> parts;
    parts.reserve(size());
    for (const auto& whole : *this)
      parts.push_back(whole.slice(offset, count));
    return parts;
  }

private:
  std::shared_ptr<const std::vector<any_buffer>> items_;
};

} // namespace regroup
#pragma GCC visibility pop
