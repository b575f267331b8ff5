#include "runtime/service/sequence_store.hpp"

namespace regroup::service {
namespace {

/// Storing takes as long as many runs, so sequences that take turns must not push each other out.
constexpr std::uint64_t runs_until_stale = 1024;

} // namespace

sequence_store::entry& sequence_store::note_run(const std::shared_ptr<const void>& steps,
                                                const std::string& team) {
  if (++runs_ % runs_until_stale == 0)
    std::erase_if(entries_, [&](const auto& each) {
      const auto& known = each.second;
      return known.steps.expired() || (!known.stored && runs_ - known.last_run > runs_until_stale);
    });
  auto& own = entries_[{steps.get(), team}];
  if (own.steps.expired())
    own = {steps};
  ++own.runs;
  own.last_run = runs_;
  return own;
}

bool sequence_store::wants(const entry& which) {
  if (which.runs < 2 || which.refused || runs_ < stores_from_)
    return false;
  if (modules_.has_room_for_sequence())
    return true;
  for (auto& [key, other] : entries_) {
    if (other.steps.expired() || runs_ - other.last_run > runs_until_stale)
      other.stored.reset();
  }
  return false;
}

void sequence_store::store(entry& which, std::unique_ptr<stored_program> made,
                           std::string_view file) {
  auto module = made ? modules_.add_sequence(file) : nullptr;
  which.refused = !module;
  if (!module)
    return;
  made->set_module(std::move(module));
  which.stored = std::move(made);
  drop_destroyed();
  ever_stored_.insert(which.steps);
}

void sequence_store::back_off() {
  stores_from_ = runs_ + runs_until_stale;
  for (auto& [key, each] : entries_)
    each.stored.reset();
}

void sequence_store::drop_destroyed() {
  if (std::erase_if(ever_stored_, [](const auto& steps) { return steps.expired(); }) != 0)
    std::erase_if(entries_, [](const auto& each) { return each.second.steps.expired(); });
}

} // namespace regroup::service
