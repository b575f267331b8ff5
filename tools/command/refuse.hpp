#pragma once

#include "tools/command/command.hpp"

#include <fmt/core.h>

namespace regroup::cli {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw bad_input{fmt::format(format, std::forward<Args>(args)...)};
}

} // namespace regroup::cli
