// The barrier actor. A waiter is a stored promise, and a round that is complete passes once the
// world has confirmed that the earlier work on its ranks is over.

#include "actors/barrier.hpp"

#include "runtime/base/names.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace regroup::actors {
namespace {

using clock = std::chrono::steady_clock;
using runtime::quote;

constexpr std::size_t most_barriers = 4096;

class barrier_keeper final : public barrier_actor::base {
public:
  barrier_keeper(caf::actor_config& cfg, caf::actor_addr world, regroup::config settings,
                 std::shared_ptr<barrier_definitions> defined)
      : barrier_actor::base{cfg}, world_{std::move(world)}, settings_{std::move(settings)},
        defined_{std::move(defined)} {}

  const char* name() const override { return "regroup.barriers"; }

  behavior_type make_behavior() override {
    return {
        [this](const create_barrier& request) { return reply_for(create(request)); },
        [this](const destroy_barrier& request) { return reply_for(destroy(request.name)); },
        [this](const wait_at_barrier& request) {
          expire();
          if (auto refusal = check_arrival(request))
            make_response_promise().deliver(make_error(std::move(*refusal)));
          else
            arrive(request, make_response_promise());
          return caf::delegated<regroup::done>{};
        },
        [this](const device_status& news) { follow(news); },
        [this](check_deadlines) { expire(); },
    };
  }

  void on_exit() override {
    fail_rounds([](const round&) { return true; },
                reason_for_end(fail_state(),
                               {errc::world_stopped, no_rank, "the barrier actor has ended"}));
  }

private:
  struct round {
    std::string barrier;
    std::vector<rank_id> ranks;
    std::vector<rank_id> absent;
    std::vector<caf::response_promise> waiters;
  };

  /// A deadline, and a serial to tell rounds apart.
  using round_id = std::pair<time_point, std::uint64_t>;

  static caf::result<regroup::done> reply_for(std::optional<failure> problem) {
    if (problem)
      return make_error(std::move(*problem));
    return regroup::done{.attempts = 1};
  }

  static failure unknown(const std::string& barrier) {
    return {errc::not_found, no_rank, fmt::format("there is no barrier {}", quote(barrier))};
  }

  std::optional<failure> create(const create_barrier& request) {
    if (auto wrong = runtime::check_name("name", request.name))
      return wrong;
    if (auto wrong = runtime::check_rank_list(request.ranks, settings_.ranks))
      return wrong;
    barrier_definition wanted{request.ranks, request.timeout.value_or(settings_.timeout)};
    std::ranges::sort(wanted.ranks);
    if (wanted.timeout <= duration::zero())
      return failure{errc::invalid_argument, no_rank, "timeout must be positive"};
    if (defined_->size() >= most_barriers && !defined_->contains(request.name))
      return failure{errc::overloaded, no_rank,
                     fmt::format("there are {} barriers, which is the limit", most_barriers)};
    const auto& known = defined_->try_emplace(request.name, wanted).first->second;
    if (known == wanted)
      return std::nullopt;
    return failure{errc::already_exists, no_rank,
                   fmt::format("barrier {} exists, with {} and a timeout of {:g} s",
                               quote(request.name), runtime::list_ranks(known.ranks),
                               runtime::seconds(known.timeout))};
  }

  std::optional<failure> destroy(const std::string& barrier) {
    if (defined_->erase(barrier) == 0)
      return unknown(barrier);
    fail_rounds(
        [&](const round& open) { return open.barrier == barrier; },
        {errc::destroyed, no_rank, fmt::format("barrier {} was destroyed", quote(barrier))});
    return std::nullopt;
  }

  std::optional<failure> check_arrival(const wait_at_barrier& request) const {
    const auto known = defined_->find(request.name);
    if (known == defined_->end())
      return unknown(request.name);
    if (!std::ranges::binary_search(known->second.ranks, request.rank))
      return failure{
          errc::invalid_argument, request.rank,
          fmt::format("rank {} is not one of barrier {}", request.rank, quote(request.name))};
    for (const auto& [rank, why] : down_) {
      if (std::ranges::binary_search(known->second.ranks, rank))
        return why;
    }
    const auto current = gathering_.find(request.name);
    if (current != gathering_.end() &&
        std::ranges::count(rounds_.at(current->second).absent, request.rank) == 0)
      return failure{errc::already_arrived, request.rank,
                     fmt::format("rank {} is already waiting at barrier {}", request.rank,
                                 quote(request.name))};
    if (current == gathering_.end() && rounds_.size() >= settings_.max_open_requests)
      return failure{errc::overloaded, no_rank,
                     fmt::format("{} rounds are open, which is max_open_requests", rounds_.size())};
    return std::nullopt;
  }

  void arrive(const wait_at_barrier& request, caf::response_promise promise) {
    const auto& definition = defined_->at(request.name);
    const auto [current, first] = gathering_.try_emplace(
        request.name, runtime::later(clock::now(), definition.timeout), ++last_serial_);
    const auto id = current->second;
    if (first)
      rounds_[id] = {request.name, definition.ranks, definition.ranks, {}};
    auto& open = rounds_[id];
    open.waiters.push_back(std::move(promise));
    std::erase(open.absent, request.rank);
    arm_timer();
    if (!open.absent.empty())
      return;
    gathering_.erase(current);
    if (const auto world = caf::actor_cast<supervising_world>(world_)) {
      compat::request(this, world, flush_ranks{open.ranks, {.deadline = id.first}})
          .then([this, id](regroup::done) { finish(id, std::nullopt); },
                [this, id](const caf::error& problem) {
                  expire(); // it has the better words for a timeout
                  finish(id, failure_of(problem));
                });
    }
  }

  void finish(round_id id, const std::optional<failure>& problem) {
    const auto over = rounds_.extract(id);
    if (!over)
      return;
    if (!over.mapped().absent.empty())
      gathering_.erase(over.mapped().barrier);
    for (auto& promise : over.mapped().waiters) {
      if (problem)
        promise.deliver(make_error(*problem));
      else
        promise.deliver(regroup::done{.attempts = 1, .ranks = rank_set{over.mapped().ranks}});
    }
  }

  template <class Predicate>
  void fail_rounds(Predicate concerned, const failure& why) {
    for (auto it = rounds_.begin(); it != rounds_.end();) {
      if (const auto open = it++; concerned(open->second))
        finish(open->first, why);
    }
  }

  void follow(const device_status& device) {
    down_.erase(device.rank);
    if (device.state != device_state::down)
      return;
    down_[device.rank] = down_failure(device);
    fail_rounds(
        [&](const round& open) { return std::ranges::binary_search(open.ranks, device.rank); },
        down_failure(device));
  }

  void expire() {
    const auto now = clock::now();
    while (!rounds_.empty() && rounds_.begin()->first.first <= now) {
      const auto& [id, late] = *rounds_.begin();
      const auto cause = late.absent.empty() ? std::string{"earlier work had finished"}
                                             : runtime::list_ranks(late.absent) + " arrived";
      finish(id,
             failure{errc::deadline_exceeded, late.absent.empty() ? no_rank : late.absent.front(),
                     fmt::format("barrier {} timed out before {}", quote(late.barrier), cause)});
    }
    arm_timer();
  }

  void arm_timer() {
    if (!rounds_.empty())
      timer_.ring_by(this, rounds_.begin()->first.first);
  }

  caf::actor_addr world_;
  regroup::config settings_;
  std::shared_ptr<barrier_definitions> defined_;
  std::map<rank_id, failure> down_;
  /// Earliest deadline first. A round stays until it has passed or failed.
  std::map<round_id, round> rounds_;
  /// The round of each barrier that still lacks a rank.
  std::map<std::string, round_id> gathering_;
  std::uint64_t last_serial_ = 0;
  deadline_timer timer_;
};

} // namespace

barrier_actor spawn_barriers(caf::actor_system& system, const caf::actor_addr& world,
                             const config& settings, std::shared_ptr<barrier_definitions> defined) {
  return system.spawn<barrier_keeper>(world, settings, std::move(defined));
}

} // namespace regroup::actors
