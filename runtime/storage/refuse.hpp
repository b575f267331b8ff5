#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace regroup::storage {

/// Reports what the user has got wrong. Any other exception is a failure of the machine.
class bad_input : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw bad_input{fmt::format(format, std::forward<Args>(args)...)};
}

/// A user's text in quotes, with control characters and broken UTF-8 made harmless. One that is
/// longer than any path is cut short.
std::string in_quotes(std::string_view text);

} // namespace regroup::storage
