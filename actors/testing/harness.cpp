#include "runtime/pool/injector.hpp"

#include <regroup/testing/harness.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace regroup::testing {

harness::harness() : injector_{std::make_shared<injector>()} {}

// NOLINTNEXTLINE(bugprone-exception-escape): that is how a fault that was missed fails a test
harness::~harness() noexcept(false) {
  if (std::uncaught_exceptions() == exceptions_ && !reported_ && !waiting().empty())
    report_missed();
  release_all();
}

config harness::admit(config settings) const {
  admitted_ = true;
  settings.faults = injector_;
  return settings;
}

fault_id harness::inject(const fault& what) {
  if (const auto problem = check(what))
    throw std::invalid_argument{*problem};
  return injector_->arm(what);
}

void harness::follow(const plan& what) {
  if (const auto problem = check(what))
    throw std::invalid_argument{*problem};
  injector_->queue(what.waves);
}

fault_id harness::hold(point at, std::uint64_t tag, rank_id rank) {
  return inject({fault_kind::hold, rank, at, tag});
}

void harness::release(fault_id id) {
  injector_->withdraw(id);
}

void harness::release_all() {
  injector_->withdraw(std::nullopt);
}

landing harness::await(fault_id id, duration limit) {
  landing found;
  const bool came = injector_->wait(limit, [&](const std::vector<landing>& all, std::size_t) {
    const auto match = std::ranges::find(all, id, &landing::id);
    if (match != all.end())
      found = *match;
    return match != all.end();
  });
  if (!came)
    report_missed();
  return found;
}

void harness::await_all(duration limit) {
  if (!injector_->wait(limit, [](const auto&, std::size_t left) { return left == 0; }))
    report_missed();
}

bool harness::landed(fault_id id) const {
  return std::ranges::count(landings(), id, &landing::id) != 0;
}

std::vector<landing> harness::landings() const {
  return injector_->landings();
}

std::vector<fault> harness::waiting() const {
  return injector_->waiting();
}

/// Disarms all, so that no request stays held while the test unwinds.
void harness::report_missed() {
  constexpr std::size_t most_named = 8;
  const auto missed = waiting();
  auto text =
      fmt::format("{} planned fault{} never landed", missed.size(), missed.size() == 1 ? "" : "s");
  for (std::size_t i = 0; i < std::min(missed.size(), most_named); ++i)
    text += (i == 0 ? ": " : "; ") + to_string(missed[i]);
  if (!admitted_)
    text += ". No world was given the settings of admit()";
  reported_ = true;
  release_all();
  throw fault_missed{text};
}

} // namespace regroup::testing
