#pragma once

// Handles to users' code in the workers. They stay valid across rebuilds, are cheap to copy, and
// may go to any thread. The code is unloaded when the last is gone, no request uses it, and it has
// no name.

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

namespace detail {

struct loaded_code;

struct routine_handle {
  std::shared_ptr<const loaded_code> code{};
  std::size_t index = 0;
  /// Why no routine was found, which a request that uses this fails with.
  std::string problem{};
};

routine_handle find_routine(std::shared_ptr<const loaded_code> code, std::string_view name);
std::vector<std::string> routine_names(const loaded_code* code);

/// Shares the ownership of loaded code, and finds its routines by name.
template <class Routine>
class code_handle {
public:
  code_handle() = default;
  explicit code_handle(std::shared_ptr<const loaded_code> code) : code_{std::move(code)} {}

  /// A request that names a routine which does not exist fails with `not_found`. A C++ kernel is
  /// found by its name without parameters, unless it is overloaded. Keep the result: this searches.
  Routine operator[](std::string_view name) const { return {find_routine(code_, name)}; }

  std::vector<std::string> names() const { return routine_names(code_.get()); }

  const std::shared_ptr<const loaded_code>& code() const { return code_; }

private:
  std::shared_ptr<const loaded_code> code_;
};

} // namespace detail

struct kernel : detail::routine_handle {};
struct task_function : detail::routine_handle {};

using gpu_module = detail::code_handle<kernel>;
using task_library = detail::code_handle<task_function>;

} // namespace regroup
#pragma GCC visibility pop
