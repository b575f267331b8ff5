#pragma once

// Reads JSON without keeping it. A parsed document takes up to thirty times the size of its text.

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace regroup::storage {

/// A string, a number or the like, or the start of an object or array.
struct json_item {
  enum class kind : std::uint8_t { object, array, string, whole_number, null, other };

  kind is;
  /// The keys that lead to it. An array's elements have an empty one.
  std::span<const std::string> path;
  std::string_view text{};
  /// It is never below 0.
  std::uint64_t number = 0;
};

/// Visits every item within the object that `text` must be, in order. Throws `bad_input` for other
/// text, which it calls `subject`.
void read_json_object(const std::string& text, std::string_view subject,
                      const std::function<void(const json_item&)>& visit);

/// The text, which must be UTF-8, as a JSON string.
std::string json_string(std::string_view text);

} // namespace regroup::storage
