// The parts of the public value types that need not be in their headers.

#include "runtime/link/shape.hpp"

#include <regroup/requests.hpp>
#include <regroup/status.hpp>

#include <fmt/core.h>

#include <atomic>
#include <mutex>
#include <stdexcept>

namespace regroup {

void detail::require_type(dtype actual, dtype wanted) {
  if (actual != wanted)
    throw std::invalid_argument{
        fmt::format("elements of {} were taken for {}", name_of(actual), name_of(wanted))};
}

struct chain::state {
  std::uint64_t id = 0;
  std::mutex mutex;
  std::optional<failure> broken_by;
};

chain chain::create() {
  static std::atomic<std::uint64_t> last_id{0};
  chain created;
  created.state_ = std::make_shared<state>();
  created.state_->id = ++last_id;
  return created;
}

std::uint64_t chain::id() const {
  return state_ ? state_->id : 0;
}

std::optional<failure> chain::broken_by() const {
  if (!state_)
    return std::nullopt;
  const std::scoped_lock lock{state_->mutex};
  return state_->broken_by;
}

void chain::break_with(const failure& what) const {
  if (!state_)
    return;
  const std::scoped_lock lock{state_->mutex};
  if (!state_->broken_by)
    state_->broken_by = what;
}

struct premul_sum::state {
  std::mutex mutex;
  std::shared_ptr<const std::vector<scalar>> scalars;
};

premul_sum::premul_sum(std::vector<scalar> scalars) : state_{std::make_shared<state>()} {
  state_->scalars = std::make_shared<const std::vector<scalar>>(std::move(scalars));
}

void premul_sum::destroy() const {
  if (!state_)
    return;
  const std::scoped_lock lock{state_->mutex};
  state_->scalars.reset();
}

std::shared_ptr<const std::vector<scalar>> premul_sum::scalars() const {
  if (!state_)
    return nullptr;
  const std::scoped_lock lock{state_->mutex};
  return state_->scalars;
}

std::vector<std::string> collective_names() {
  using runtime::work_kind;
  std::vector<std::string> names(std::variant_size_v<collective>);
  auto kind = static_cast<int>(work_kind::all_reduce);
  for (auto& name : names)
    name = runtime::shape_of(static_cast<work_kind>(kind++)).name;
  return names;
}

std::string_view name_of(device_state state) {
  switch (state) {
  case device_state::starting: return "starting";
  case device_state::up: return "up";
  case device_state::down: return "down";
  }
  return "unknown";
}

std::string_view name_of(world_state state) {
  switch (state) {
  case world_state::starting: return "starting";
  case world_state::ready: return "ready";
  case world_state::rebuilding: return "rebuilding";
  case world_state::degraded: return "degraded";
  case world_state::stopping: return "stopping";
  case world_state::failed: return "failed";
  }
  return "unknown";
}

} // namespace regroup
