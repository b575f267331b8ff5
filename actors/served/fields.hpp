#pragma once

// How structs and containers go into frames. A struct's line here names all of its fields, or it
// does not compile.

#include "actors/served/wire.hpp"

#include <regroup/protocol.hpp>

#include <bit>

namespace regroup::served {

template <class Struct>
struct fields;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REGROUP_WIRE_FIELDS(type, ...)                                                             \
  template <>                                                                                      \
  struct fields<type> {                                                                            \
    static void visit(auto& whole, auto& each) {                                                   \
      auto& [__VA_ARGS__] = whole;                                                                 \
      each(__VA_ARGS__);                                                                           \
    }                                                                                              \
  };
// NOLINTEND(bugprone-macro-parentheses)

REGROUP_WIRE_FIELDS(allocation_id, slot, serial)
REGROUP_WIRE_FIELDS(buffer_id, world, allocated, offset, count, rank, type, out_of_range)
REGROUP_WIRE_FIELDS(failure, code, rank, cause, outcome, ranks, lost)
REGROUP_WIRE_FIELDS(named_buffer, name, handle, sealed, shape, file_type)

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;

template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

/// Moves a time to another machine's clock. The two times that mean none stay.
inline time_point shifted(time_point time, duration by) {
  return time <= time_point{} || time == runtime::never
             ? time
             : std::max(by > duration{} ? runtime::later(time, by) : time + by, time_point{});
}

// NOLINTBEGIN(misc-no-recursion): slices and flight records nest, to depths that readers bound

/// `Self` adds overloads of `put` for the handles.
template <class Self>
class field_writer : public frame_writer {
public:
  void operator()(const auto&... each) { (static_cast<Self&>(*this).put(each), ...); }

  template <class T>
  void put(const T& from) {
    if constexpr (std::is_enum_v<T> || std::same_as<T, bool>) {
      put_byte(static_cast<std::uint8_t>(from));
    } else if constexpr (std::integral<T>) {
      put_number(static_cast<std::uint64_t>(from));
    } else if constexpr (is_a<T, std::optional>) {
      put(from.has_value());
      if (from)
        (*this)(*from);
    } else if constexpr (is_a<T, std::variant>) {
      put_byte(static_cast<std::uint8_t>(from.index()));
      std::visit(*this, from);
    } else if constexpr (is_a<T, std::pair>) {
      (*this)(from.first, from.second);
    } else if constexpr (std::ranges::range<T>) {
      put_count(from.size(), sizeof(std::ranges::range_value_t<T>));
      for (const auto& each : from)
        (*this)(each);
    } else if constexpr (!std::is_empty_v<T>) {
      fields<T>::visit(from, *this);
    }
  }

  void put(const std::string& from) { put_text(from); }
  void put(double from) { put_number(std::bit_cast<std::uint64_t>(from)); }
  void put(duration from) { put(from.count()); }
  void put(time_point from) { put(shifted(from, clock_offset_).time_since_epoch()); }
  void put(const rank_set& from) { put(from.to_vector()); }

  void put(const host_data& from) {
    put(from.type());
    put_tail(from);
  }

private:
  friend Self;

  /// `clock_offset` is added to each time.
  field_writer(frame_kind kind, std::size_t limit, duration clock_offset = {})
      : frame_writer{kind, limit}, clock_offset_{clock_offset} {}

  duration clock_offset_;
};

/// `Self` adds overloads of `take` for the handles.
template <class Self>
class field_reader : public frame_reader {
public:
  /// `offset` is added to each time from now on.
  void set_clock_offset(duration offset) { clock_offset_ = offset; }

  void operator()(auto&... each) { (static_cast<Self&>(*this).take(each), ...); }

  template <class T>
  T next() {
    auto made = blank<T>();
    (*this)(made);
    return made;
  }

  template <class T>
  void take(T& to) {
    if constexpr (std::is_enum_v<T> || std::same_as<T, bool>) {
      to = static_cast<T>(take_byte());
    } else if constexpr (std::integral<T>) {
      to = static_cast<T>(take_number());
    } else if constexpr (is_a<T, std::optional>) {
      if (next<bool>())
        to = next<typename T::value_type>();
    } else if constexpr (is_a<T, std::vector>) {
      for (auto left = take_count(sizeof(typename T::value_type)); left != 0; --left)
        to.push_back(next<typename T::value_type>());
    } else if constexpr (is_a<T, std::map>) {
      for (auto left = take_count(sizeof(typename T::value_type)); left != 0; --left)
        (*this)(to[next<typename T::key_type>()]);
    } else if constexpr (!std::is_empty_v<T>) {
      fields<T>::visit(to, *this);
    }
  }

  template <class... Alternatives>
  void take(std::variant<Alternatives...>& to) {
    auto index = take_byte();
    if (!((index-- == 0 && (to.template emplace<Alternatives>(next<Alternatives>()), true)) || ...))
      throw bad_frame{"a frame holds a kind of value that does not exist"};
  }

  template <class T, std::size_t Count>
  void take(std::array<T, Count>& to) {
    take_count(sizeof(T));
    std::ranges::generate(to, [&] { return next<T>(); });
  }

  void take(std::string& to) { to = take_text(); }
  void take(double& to) { to = std::bit_cast<double>(take_number()); }
  void take(duration& to) { to = duration{next<duration::rep>()}; }
  void take(time_point& to) { to = shifted(time_point{next<duration>()}, clock_offset_); }
  void take(host_data& to) { to = {next<dtype>(), tail().bytes(), tail().owner()}; }

  void take(rank_set& to) {
    const auto ranks = next<std::vector<rank_id>>();
    if (std::ranges::any_of(ranks, [](rank_id rank) { return rank < 0 || rank >= max_ranks; }))
      throw bad_frame{"a set holds a rank that cannot exist"};
    to = rank_set{ranks};
  }

private:
  friend Self;

  field_reader(const frame& from, std::size_t limit) : frame_reader{from, limit} {}

  template <class T>
  static T blank() {
    if constexpr (std::default_initializable<T>)
      return T{}; // NOLINT(bugprone-invalid-enum-default-initialization): it is overwritten
    else
      return T{std::size_t{0}};
  }

  duration clock_offset_{};
};

// NOLINTEND(misc-no-recursion)

} // namespace regroup::served
