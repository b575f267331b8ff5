#pragma once

// Records travel between a world and a node in batches, each of which is one message of CAF's. Both
// ends are of one release, so plain data is copied as it lies in memory, as it is for a worker.

#include "runtime/base/numbers.hpp"
#include "runtime/link/ring.hpp"

#include <cstring>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

namespace regroup::remote {

/// A record holds at most this many bytes of a transfer or a module.
inline constexpr std::size_t piece_bytes = 256 * runtime::kib;

/// A peer that announces a longer message is refused before any room is made for it.
inline constexpr std::size_t longest_message = 2 * runtime::mib;

/// For a type that is not plain data, `of(value)` ties its members.
template <class T>
struct fields;

template <class T>
concept has_fields = requires(T& value) { fields<T>::of(value); };

/// Gathers records, and hands them on when there are many or when it is flushed.
class batch_writer {
public:
  explicit batch_writer(std::function<void(std::string)> send) : send_{std::move(send)} {}

  template <class Variant>
  void add(const Variant& record) {
    put(record);
    if (bytes_.size() >= piece_bytes)
      flush();
  }

  bool empty() const { return bytes_.empty(); }

  /// Returns whether there were any records.
  bool flush();

private:
  template <class T>
  void put(const T& value) {
    if constexpr (has_fields<T>) {
      std::apply([this](const auto&... each) { (this->put(each), ...); }, fields<T>::of(value));
    } else {
      static_assert(std::is_trivially_copyable_v<T>);
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }

  void put(const runtime::byte_view& value) {
    put(static_cast<std::uint32_t>(value.size()));
    bytes_ += runtime::text_of(value);
  }

  void put(const std::string& value) { put(runtime::bytes_of(value)); }

  template <class T>
  void put(const std::vector<T>& items) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const auto& each : items)
      put(each);
  }

  template <class... Types>
  void put(const std::variant<Types...>& value) {
    put(static_cast<std::uint8_t>(value.index()));
    std::visit([this](const auto& held) { this->put(held); }, value);
  }

  std::function<void(std::string)> send_;
  std::string bytes_;
};

/// Reads the records of one batch, which their views point into. Throws `runtime::link_corrupt`.
class batch_reader {
public:
  explicit batch_reader(std::string_view batch) : rest_{runtime::bytes_of(batch)} {}

  template <class Variant, class F>
  void for_each(F take) {
    for (Variant record; !rest_.empty(); std::visit(take, record))
      get(record);
  }

private:
  runtime::byte_view next(std::size_t bytes) {
    if (bytes > rest_.size())
      throw runtime::link_corrupt{"a record is cut short"};
    return std::exchange(rest_, rest_.subspan(bytes)).first(bytes);
  }

  template <class T>
  T read() {
    T value{};
    get(value);
    return value;
  }

  template <class T>
  void get(T& value) {
    if constexpr (has_fields<T>)
      std::apply([this](auto&... each) { (this->get(each), ...); }, fields<T>::of(value));
    else
      std::memcpy(&value, next(sizeof value).data(), sizeof value);
  }

  void get(bool& value) { value = read<std::uint8_t>() != 0; }
  void get(runtime::byte_view& value) { value = next(read<std::uint32_t>()); }
  void get(std::string& value) { value = runtime::text_of(read<runtime::byte_view>()); }

  template <class T>
  void get(std::vector<T>& items) {
    for (auto left = read<std::uint32_t>(); left != 0; --left)
      items.push_back(read<T>());
  }

  template <class... Types>
  void get(std::variant<Types...>& value) {
    auto skip = read<std::uint8_t>();
    if (!((skip-- == 0 && (get(value.template emplace<Types>()), true)) || ...))
      throw runtime::link_corrupt{"a record has an unknown tag"};
  }

  runtime::byte_view rest_;
};

} // namespace regroup::remote
