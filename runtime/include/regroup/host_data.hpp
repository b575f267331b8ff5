#pragma once

#include <regroup/buffer.hpp>
#include <regroup/dtype.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

/// Shares the ownership of elements in the service's memory: what `upload` takes and `download`
/// gives. They never change, so copies share them.
class host_data {
public:
  host_data() = default;

  /// Takes the vector over. Move it in to avoid a copy.
  template <element T>
  host_data(std::vector<T> values) : type_{dtype_of<T>} {
    auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    bytes_ = std::as_bytes(std::span{*owner});
    owner_ = std::move(owner);
  }

  /// Borrows `bytes`, which must stay valid and unchanged for as long as `owner` lives.
  host_data(dtype type, std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
      : type_{type}, bytes_{bytes}, owner_{std::move(owner)} {}

  dtype type() const { return type_; }
  std::size_t count() const { return bytes_.size() / size_of(type_); }
  std::span<const std::byte> bytes() const { return bytes_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// The elements stay valid while this object or a copy lives. Throws `std::invalid_argument` if
  /// `T` is the wrong type.
  template <element T>
  std::span<const T> as() const {
    detail::require_type(type_, dtype_of<T>);
    return {reinterpret_cast<const T*>(bytes_.data()), count()};
  }

  template <element T>
  std::vector<T> to_vector() const {
    const auto values = as<T>();
    return {values.begin(), values.end()};
  }

private:
  dtype type_ = dtype::u8;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

} // namespace regroup
#pragma GCC visibility pop
