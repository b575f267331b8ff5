#include "runtime/pool/injector.hpp"

#include "runtime/base/numbers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace regroup::testing {
namespace {

using runtime::fault_board;

/// The rest of the board is kept for a wave.
constexpr std::size_t most_single_faults = 192;

bool needs_service(const fault& what) {
  return what.where() != point::shutdown &&
         (what.what == fault_kind::actor_crash || what.what == fault_kind::client_exit);
}

} // namespace

injector::injector()
    : file_{runtime::create_memory_file("regroup-faults", sizeof(fault_board))},
      memory_{file_, sizeof(fault_board)} {}

fault_board& injector::board() const {
  return *reinterpret_cast<fault_board*>(memory_.bytes().data());
}

std::uint64_t injector::arm(const fault& what) {
  const std::scoped_lock lock{mutex_};
  collect({});
  if (posted_.size() >= most_single_faults)
    throw std::length_error{
        fmt::format("{} faults are armed or held, which is the limit", most_single_faults)};
  return post(what, false);
}

void injector::queue(const std::vector<std::vector<fault>>& waves) {
  const std::scoped_lock lock{mutex_};
  waves_.insert(waves_.end(), waves.begin(), waves.end());
  collect({});
}

std::uint64_t injector::post(const fault& what, bool in_wave) {
  std::size_t index = 0;
  while (posted_.contains(index))
    ++index;
  const fault_board::state armed{static_cast<std::uint32_t>(++last_id_)};
  board().post(index, what, armed);
  posted_.emplace(index, posted{last_id_, what, armed, in_wave});
  ring();
  return last_id_;
}

void injector::withdraw(std::optional<std::uint64_t> id) {
  const std::scoped_lock lock{mutex_};
  if (!id)
    waves_.clear();
  // A fault that is claimed at this moment lands all the same. If that takes a world, the fault
  // stays for it.
  for (int pass = 0; pass < 2; ++pass) {
    collect({});
    std::erase_if(posted_, [&](const auto& each) {
      auto& now = board().slots.at(each.first).now;
      auto expected = each.second.landed ? now.load() : each.second.armed;
      return id.value_or(each.second.id) == each.second.id &&
             now.compare_exchange_strong(expected, {});
    });
  }
  ring();
}

void injector::wake_with(std::weak_ptr<const runtime::doorbell> bell) {
  const std::scoped_lock lock{mutex_};
  bell_ = std::move(bell);
}

void injector::ring() const {
  if (const auto bell = bell_.lock())
    bell->ring();
}

void injector::serve(const executor& execute) {
  const std::scoped_lock lock{mutex_};
  collect(execute);
}

void injector::collect(const executor& execute) {
  for (auto next = posted_.begin(); next != posted_.end();) {
    auto& [index, each] = *next++;
    auto& slot = board().slots.at(index);
    const auto seen = slot.now.load();
    if (each.landed || seen.struck == 0 || (needs_service(each.fault) && !execute))
      continue;
    if (needs_service(each.fault) && !execute(each.fault, seen.rank, slot.entry)) {
      // The fault is armed again under another serial, or the worker that waits could take the next
      // claim for its own.
      each.armed.serial += std::uint32_t{1} << 24U;
      slot.now = each.armed;
      continue;
    }
    each.landed = true;
    landings_.push_back({each.id, each.fault, seen.rank, slot.time});
    changed_.notify_all();
    if (each.fault.what != fault_kind::hold) {
      slot.now = fault_board::state{};
      posted_.erase(std::size_t{index});
    }
  }
  const auto in_wave = [](const auto& each) { return each.second.in_wave; };
  for (; !waves_.empty() && std::ranges::none_of(posted_, in_wave); waves_.pop_front()) {
    for (const auto& what : waves_.front())
      post(what, true);
  }
}

std::size_t injector::unlanded() const {
  auto count = static_cast<std::size_t>(
      std::ranges::count_if(posted_, [](const auto& each) { return !each.second.landed; }));
  for (const auto& wave : waves_)
    count += wave.size();
  return count;
}

bool injector::wait(duration limit,
                    const std::function<bool(const std::vector<landing>&, std::size_t)>& done) {
  using clock = std::chrono::steady_clock;
  const auto deadline = runtime::later(clock::now(), limit);
  std::unique_lock lock{mutex_};
  for (collect({}); !done(landings_, unlanded()); collect({})) {
    if (clock::now() >= deadline)
      return false;
    // A world wakes this thread, unless it has just ended.
    changed_.wait_until(lock, std::min(deadline, clock::now() + std::chrono::milliseconds{50}));
  }
  return true;
}

std::vector<landing> injector::landings() {
  const std::scoped_lock lock{mutex_};
  collect({});
  return landings_;
}

std::vector<fault> injector::waiting() {
  const std::scoped_lock lock{mutex_};
  collect({});
  std::vector<fault> all;
  for (const auto& [index, each] : posted_) {
    if (!each.landed)
      all.push_back(each.fault);
  }
  for (const auto& wave : waves_)
    all.insert(all.end(), wave.begin(), wave.end());
  return all;
}

bool injector::spoils_spawn(rank_id rank) {
  const bool struck = rank != no_rank && board().pass({point::spawn, rank});
  if (struck)
    serve();
  return struck;
}

} // namespace regroup::testing
