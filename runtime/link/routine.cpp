#include "runtime/link/routine.hpp"

#include "runtime/link/instruction.hpp"

#include <fmt/core.h>

#include <sstream>

namespace regroup::runtime {

std::string describe(std::span<const routine> routines) {
  std::string text;
  for (const auto& each : routines) {
    text += fmt::format("{} {} {} {:d}", each.name, each.most_threads, each.most_shared_bytes,
                        each.declared);
    for (const auto& one : each.parameters)
      text += fmt::format(" {} {} {} {}", one.offset, one.bytes, one.kind, one.type);
    text += '\n';
  }
  return text;
}

std::vector<routine> read_routines(const std::string& text) {
  std::vector<routine> all;
  std::istringstream lines{text};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words{line};
    words.imbue(std::locale::classic()); // the service's may group digits with spaces
    routine next;
    if (!(words >> next.name >> next.most_threads >> next.most_shared_bytes >> next.declared))
      return all;
    for (routine::parameter one; words >> one.offset >> one.bytes >> one.kind >> one.type;) {
      if (std::uint64_t{one.offset} + one.bytes > most_argument_bytes)
        return all;
      next.parameters.push_back(one);
    }
    all.push_back(std::move(next));
  }
  return all;
}

} // namespace regroup::runtime
