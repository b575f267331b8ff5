// The barrier actor. A waiter is a stored promise, and a round that is complete passes once the
// world has confirmed that the work which came to its ranks before its last arrival is over.

#include "actors/barrier.hpp"

#include "runtime/base/names.hpp"

#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace regroup::actors {
namespace {

using clock = std::chrono::steady_clock;
using runtime::quote;

constexpr std::size_t most_barriers = 4096;

/// CAF searches an actor's open requests for each reply.
constexpr std::size_t most_flushes = 256;

/// Owns the open rounds of a world's barriers, and their waiters' promises.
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
        [this](const barrier_arrival& arrival) {
          expire();
          if (auto refusal = check_arrival(arrival.wait))
            make_response_promise().deliver(make_error(std::move(*refusal)));
          else
            arrive(arrival, make_response_promise());
          return caf::delegated<regroup::done>{};
        },
        [this](const device_status& news) { follow(news); },
        [this](check_deadlines) { expire(); },
    };
  }

  void on_exit() override {
    const auto why =
        reason_for_end(fail_state(), {errc::world_stopped, no_rank, "the barrier actor has ended"});
    while (!rounds_.empty())
      finish(rounds_.begin()->first, why);
  }

private:
  struct round {
    std::string barrier;
    std::vector<rank_id> ranks;
    std::vector<rank_id> absent;
    std::map<rank_id, caf::response_promise> waiters;
    /// This period began with its latest arrival.
    std::uint64_t period = 0;
  };

  /// A deadline, and a serial to tell rounds apart.
  using round_id = std::pair<time_point, std::uint64_t>;

  struct open_rounds {
    /// This is never empty. Only the last can lack a rank.
    std::set<round_id> ids;
    /// The world has been asked about the rounds up to this one.
    round_id flushed_until{};
  };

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
    barrier_definition wanted{request.ranks, request.timeout.value_or(settings_.timeout),
                              request.may_shrink};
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
                   fmt::format("barrier {} exists, with {} and a timeout of {:g} s, and {} shrink",
                               quote(request.name), runtime::list_ranks(known.ranks),
                               runtime::seconds(known.timeout),
                               known.may_shrink ? "may" : "may not")};
  }

  std::optional<failure> destroy(const std::string& barrier) {
    if (defined_->erase(barrier) == 0)
      return unknown(barrier);
    const failure why{errc::destroyed, no_rank,
                      fmt::format("barrier {} was destroyed", quote(barrier))};
    for (auto open = by_barrier_.find(barrier); open != by_barrier_.end();
         open = by_barrier_.find(barrier))
      finish(*open->second.ids.begin(), why);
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
      if (shrinks(request.name) ? rank == request.rank
                                : std::ranges::binary_search(known->second.ranks, rank))
        return why;
    }
    const auto* current = gathering(request.name);
    if (current != nullptr && rounds_.at(*current).waiters.contains(request.rank))
      return failure{errc::already_arrived, request.rank,
                     fmt::format("rank {} is already waiting at barrier {}", request.rank,
                                 quote(request.name))};
    if (current == nullptr && rounds_.size() >= settings_.max_open_requests)
      return failure{errc::overloaded, no_rank,
                     fmt::format("{} rounds are open, which is max_open_requests", rounds_.size())};
    return std::nullopt;
  }

  bool shrinks(const std::string& barrier) const {
    return settings_.on_rank_loss == loss_policy::shrink && defined_->at(barrier).may_shrink;
  }

  /// The barrier's round that still lacks a rank, if it has one.
  const round_id* gathering(const std::string& barrier) const {
    const auto open = by_barrier_.find(barrier);
    if (open == by_barrier_.end())
      return nullptr;
    const auto& last = *open->second.ids.rbegin();
    return rounds_.at(last).absent.empty() ? nullptr : &last;
  }

  round_id open_round(const std::string& barrier) {
    const auto& definition = defined_->at(barrier);
    const round_id id{runtime::later(clock::now(), definition.timeout), ++last_serial_};
    auto ranks = definition.ranks;
    std::erase_if(ranks, [&](rank_id rank) { return down_.contains(rank); });
    rounds_[id] = {barrier, ranks, ranks, {}};
    by_barrier_[barrier].ids.insert(id);
    return id;
  }

  void arrive(const barrier_arrival& arrival, caf::response_promise promise) {
    const auto& barrier = arrival.wait.name;
    const auto* current = gathering(barrier);
    auto& open = rounds_.at(current != nullptr ? *current : open_round(barrier));
    const auto rank = arrival.wait.rank;
    open.waiters.emplace(rank, std::move(promise));
    open.period = arrival.period;
    if (std::erase(open.absent, rank) == 0) // The rank has come back since the round began.
      open.ranks.insert(std::ranges::lower_bound(open.ranks, rank), rank);
    arm_timer();
    flush(barrier);
  }

  /// Asks the world about the barrier's complete rounds. They pass in order, so all but the oldest
  /// can wait if too many questions are open.
  void flush(const std::string& barrier) {
    const auto open = by_barrier_.find(barrier);
    if (open == by_barrier_.end())
      return;
    auto& [ids, flushed_until] = open->second;
    for (auto next = ids.upper_bound(flushed_until); next != ids.end(); ++next) {
      if (!rounds_.at(*next).absent.empty() || (next != ids.begin() && flushes_ >= most_flushes))
        return;
      ask_world(flushed_until = *next);
    }
  }

  void ask_world(round_id id) {
    const auto due = rounds_.find(id);
    const auto world = caf::actor_cast<supervising_world>(world_);
    if (due == rounds_.end() || !world)
      return;
    const auto& barrier = due->second.barrier;
    ++flushes_;
    compat::request(this, world, flush_ranks{due->second.ranks, due->second.period, id.first})
        .then([this, barrier, id](regroup::done) { on_flushed(barrier, id, std::nullopt); },
              [this, barrier, id](const caf::error& problem) {
                expire(); // it has the better words for a timeout
                on_flushed(barrier, id, failure_of(problem));
              });
  }

  void on_flushed(const std::string& barrier, round_id id, const std::optional<failure>& problem) {
    --flushes_;
    if (problem && problem->code == errc::rank_down && rounds_.contains(id) && shrinks(barrier)) {
      excuse(id, *problem);
      ask_world(id);
    } else {
      finish(id, problem);
    }
    flush(barrier);
  }

  void finish(round_id id, const std::optional<failure>& problem) {
    const auto over = rounds_.extract(id);
    if (!over)
      return;
    const auto open = by_barrier_.find(over.mapped().barrier);
    open->second.ids.erase(id);
    if (open->second.ids.empty())
      by_barrier_.erase(open);
    for (auto& [rank, promise] : over.mapped().waiters) {
      if (problem)
        promise.deliver(make_error(*problem));
      else
        promise.deliver(regroup::done{.attempts = 1, .ranks = rank_set{over.mapped().ranks}});
    }
  }

  void follow(const device_status& device) {
    down_.erase(device.rank);
    if (device.state != device_state::down)
      return;
    down_[device.rank] = down_failure(device);
    std::vector<std::pair<round_id, std::string>> concerned;
    for (const auto& [id, open] : rounds_) {
      if (std::ranges::binary_search(open.ranks, device.rank))
        concerned.emplace_back(id, open.barrier);
    }
    for (const auto& [id, barrier] : concerned)
      shrinks(barrier) ? excuse(id, down_failure(device)) : finish(id, down_failure(device));
    // The world fails its open questions about the rank. Rounds pass in the order of the new ones.
    for (const auto& [id, barrier] : concerned) {
      if (rounds_.contains(id) && id <= by_barrier_.at(barrier).flushed_until)
        ask_world(id);
    }
    for (const auto& [id, barrier] : concerned)
      flush(barrier);
  }

  /// Takes the rank that is down out of the round, which ends if nobody else waits in it.
  void excuse(round_id id, const failure& why) {
    auto& open = rounds_.at(id);
    std::erase(open.ranks, why.rank);
    std::erase(open.absent, why.rank);
    if (const auto waiter = open.waiters.extract(why.rank))
      waiter.mapped().deliver(make_error(why));
    if (open.waiters.empty())
      finish(id, why);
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
  std::map<std::string, open_rounds> by_barrier_;
  std::size_t flushes_ = 0;
  std::uint64_t last_serial_ = 0;
  deadline_timer timer_;
};

} // namespace

barrier_actor spawn_barriers(caf::actor_system& system, const caf::actor_addr& world,
                             const config& settings, std::shared_ptr<barrier_definitions> defined) {
  return system.spawn<barrier_keeper>(world, settings, std::move(defined));
}

} // namespace regroup::actors
