#include "runtime/service/loaded_code.hpp"

#include "runtime/base/names.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

namespace regroup::detail {
namespace {

/// Returns a name such as "blas::axpy<float>" for a C++ kernel, and otherwise `name`.
std::string plain_name(const std::string& name) {
  if (!name.starts_with("_Z"))
    return name;
  const std::unique_ptr<char, decltype(&std::free)> demangled{
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &std::free};
  if (!demangled)
    return name;
  std::string_view text{demangled.get()};
  if (constexpr std::string_view result = "void "; text.starts_with(result))
    text.remove_prefix(result.size());
  return std::string{text.substr(0, text.find('('))};
}

} // namespace

routine_handle find_routine(std::shared_ptr<const loaded_code> code, std::string_view name) {
  if (!code)
    return {};
  auto names = routine_names(code.get());
  if (std::ranges::count(names, name) == 0)
    std::ranges::transform(names, names.begin(), plain_name);
  const auto matches = std::ranges::count(names, name);
  if (matches == 1)
    return {std::move(code),
            static_cast<std::size_t>(std::ranges::find(names, name) - names.begin())};
  if (matches > 1)
    return {std::move(code), 0, runtime::quote(name) + " is overloaded: give its mangled name"};
  constexpr std::size_t most_shown = 16;
  auto problem = "there is no " + runtime::quote(name) + " among:";
  for (const auto& each : std::span{names}.first(std::min(names.size(), most_shown)))
    problem += ' ' + each;
  return {std::move(code), 0, names.size() > most_shown ? problem + " and more" : problem};
}

std::vector<std::string> routine_names(const loaded_code* code) {
  std::vector<std::string> names;
  if (code != nullptr)
    std::ranges::transform(code->routines, std::back_inserter(names), &runtime::routine::name);
  return names;
}

} // namespace regroup::detail
