#include "runtime/pool/placement.hpp"
#include "runtime/pool/probe.hpp"

#include <regroup/inspect.hpp>

namespace regroup {
namespace {

template <class T>
result<T> as_result(std::variant<T, failure> outcome) {
  return std::visit([](auto& held) { return result<T>{std::move(held)}; }, outcome);
}

} // namespace

std::optional<failure> validate(const config& settings) {
  return runtime::check_config(settings);
}

result<machine_info> inspect_machine(const config& settings) {
  if (auto problem = runtime::check_startable(settings))
    return *problem;
  return as_result(runtime::probe(settings));
}

result<placement> plan_placement(const config& settings, const machine_info& machine) {
  if (auto problem = runtime::check_config(settings))
    return *problem;
  return as_result(runtime::place_ranks(settings, machine));
}

std::string find_worker(const config& settings) {
  return runtime::worker_executable(settings);
}

std::string_view version() {
  return REGROUP_VERSION;
}

} // namespace regroup
