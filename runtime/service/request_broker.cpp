#include "runtime/service/request_broker.hpp"

#include "runtime/base/overloaded.hpp"
#include "runtime/pool/injector.hpp"
#include "runtime/pool/placement.hpp"

#include <random>

namespace regroup::service {
namespace {

/// The id is random, so that no other world, in this process or another, takes this one's buffers
/// for its own.
std::uint64_t new_world_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{1, foreign_world - 1}(source);
}

done done_of(const runtime::success& result) {
  return {result.epoch, result.attempts, rank_set{result.ranks}, result.device_time};
}

task_done task_done_of(const runtime::success& result) {
  task_done reply{
      done_of(result), {result.returned.begin(), result.returned.end()}, result.graph_steps};
  reply.returned.resize(result.ranks.size());
  return reply;
}

} // namespace

request_broker::request_broker(const config& settings, runtime::worker_host& host,
                               runtime::worker_pool& workers, statistics& counts)
    : settings_{settings}, workers_{workers}, counts_{counts}, world_{new_world_id()},
      ledger_{settings, world_, workers, *this},
      leases_{settings, ledger_, workers.arenas(), host.mapper(), releases_},
      modules_{settings, world_, workers, releases_},
      actors_{settings_,
              ledger_,
              workers.actors(),
              names_,
              {[this](const allocate& request, completion<any_buffer> reply) {
                 start(request, open(std::move(reply), counts_.of<allocate>()),
                       allocation_for::actor);
               },
               [this](const seal& request) { submit(request, [](const result<done>&) {}); }}},
      checkpoints_{{settings_, *this, names_, actors_}, host.checkpointer(), releases_, counts} {
  releases_->wake_with(host.bell());
}

void request_broker::know_hardware(const placement& where) {
  leases_.know_placement(where);
  ledger_.know_hardware(where, runtime::unsupported_reductions(where));
  leases_.take_early_offers();
}

void request_broker::catch_up(time_point now) {
  now_ = now;
  // If the machine is so busy that the world is late, the workers get as long again, and the world
  // reads their reports first. That happens only once in a row, so that a stuck worker is still
  // found.
  if (const auto due = ledger_.next_wakeup(); now_ >= due) {
    constexpr std::chrono::milliseconds late{100};
    excused_ = !excused_ && now_ - due > late;
    if (excused_)
      ledger_.excuse(now_ - due + late);
  }
  ledger_.advance(now_);
  const runtime::overloaded take{
      [this](release_queue::owned& gone) {
        sequences_.drop_destroyed();
        if (const auto* allocation = std::get_if<allocation_id>(&gone)) {
          ledger_.release(*allocation);
        } else {
          modules_.drop(std::get<runtime::module_id>(gone));
          actors_.drop(std::get<runtime::module_id>(gone));
        }
      },
      [this](errand& run) {
        ledger_.close(std::nullopt);
        run();
        ledger_.close(refusal_);
      },
      [this](auto& of_lease) { leases_.take(of_lease); },
  };
  for (auto& news : releases_->take())
    std::visit(take, news);
  checkpoints_.expire(now_);
}

void request_broker::halt(const failure& why) {
  checkpoints_.halt(why);
  releases_->close();
  ledger_.halt(why);
  // If an exception is ending the world, the ledger may have lost track of a request.
  const failure untracked{why.code, why.rank, why.cause, effect::outputs_lost};
  for (auto& request : open_) {
    if (auto open = std::exchange(request.reply, {}))
      std::visit([&](auto& reply) { reply(untracked); }, *open);
  }
}

bool request_broker::end_sender_of(std::uint32_t entry) {
  const auto caller = ledger_.caller_of(entry);
  return caller &&
         std::visit([](auto& reply) { return reply.end_sender(); }, open_[*caller].reply.value());
}

world_status request_broker::describe() const {
  const auto& everyone = ledger_.team(runtime::whole_world);
  world_status report{.state =
                          everyone.builds == 0 ? world_state::starting : world_state::rebuilding,
                      .epoch = everyone.epoch,
                      .rebuilds = std::max<std::uint64_t>(everyone.builds, 1) - 1,
                      .replays = ledger_.replays(),
                      .open_requests = unanswered(),
                      .in_flight = ledger_.in_flight(),
                      .live_buffers = ledger_.live_buffers(),
                      .staged_bytes = ledger_.staged_bytes(),
                      .leases = ledger_.leases(),
                      .standby_ready = ledger_.standby().ready(),
                      .takeovers = ledger_.standby().takeovers(),
                      .resident_requests = ledger_.resided()};
  if (everyone.state == runtime::team_record::phase::connected)
    report.state = world_state::ready;
  for (rank_id id = 0; id < settings_.ranks; ++id) {
    const auto& rank = ledger_.rank(id);
    const auto device = workers_.device_memory(id);
    report.memory.push_back({rank.memory.capacity(), rank.memory.used(),
                             rank.host_memory.capacity(), rank.host_memory.used(),
                             rank.scratch_used, device.total, device.free});
    report.load.push_back({rank.load.held(), rank.load.busy(now_), rank.load.recent(now_)});
    if (rank.down())
      report.state = world_state::degraded;
  }
  return report;
}

world_capabilities request_broker::list_capabilities() const {
  world_capabilities offer{.collectives = collective_names(),
                           .types = {all_dtypes.begin(), all_dtypes.end()},
                           .ops = {all_ops.begin(), all_ops.end()},
                           .largest_group = runtime::largest_group,
                           .most_teams = runtime::most_teams,
                           .timeout = settings_.timeout,
                           .run_limit = settings_.run_limit,
                           .start_limit = settings_.start_limit,
                           .fence_grace = settings_.fence_grace,
                           .max_open_requests = settings_.max_open_requests};
  std::ranges::copy_if(all_dtypes, std::back_inserter(offer.reducible_types),
                       [this](dtype type) { return ledger_.can_reduce(type); });
  return offer;
}

runtime::caller_id request_broker::open(any_completion reply, request_metrics& totals) {
  const auto caller = open_.acquire();
  auto& request = open_[caller];
  request.reply.emplace(std::move(reply));
  request.totals = &totals;
  request.since = now_;
  return caller;
}

std::optional<runtime::terms> request_broker::accept(const options& how, caller_id caller) {
  const auto terms = terms_of(how, caller);
  if (auto refusal = refusal_of(how, caller)) {
    fail(caller, std::move(*refusal));
    return std::nullopt;
  }
  return terms;
}

runtime::terms request_broker::terms_of(const options& how, caller_id caller) {
  open_[caller].chain = how.chain;
  auto deadline = how.deadline.value_or(runtime::never);
  if (how.timeout || !how.deadline)
    deadline = std::min(deadline, runtime::later(now_, how.timeout.value_or(settings_.timeout)));
  return runtime::terms{caller,         deadline,       how.chain.id(), how.all_or_nothing, how.tag,
                        how.may_shrink, how.replayable, how.timed,      how.priority};
}

std::optional<failure> request_broker::refusal_of(const options& how, caller_id caller) {
  if (const auto earlier = how.chain.broken_by())
    return runtime::dependency_failure(*earlier);
  const auto claimed =
      settings_.faults ? settings_.faults->board().pass({testing::point::door, no_rank, how.tag})
                       : std::nullopt;
  if (!claimed)
    return std::nullopt;
  settings_.faults->serve();
  failure why{claimed->fault.error, claimed->fault.rank, "an injected error",
              claimed->fault.effect};
  if (why.effect != effect::committed)
    return why;
  how.chain.break_with(why);
  open_[caller].forced = std::make_shared<const failure>(std::move(why));
  return std::nullopt;
}

request_broker::open_request request_broker::close(caller_id caller) {
  open_.recycle(caller);
  open_[caller].totals->latency.add(now_ - open_[caller].since);
  return std::exchange(open_[caller], {});
}

template <class Reply>
Reply request_broker::make_reply(caller_id caller, open_request& request,
                                 const runtime::success& result) {
  if constexpr (std::same_as<Reply, done>)
    return done_of(result);
  else if constexpr (std::same_as<Reply, task_done>)
    return task_done_of(result);
  else if constexpr (std::same_as<Reply, any_buffer>)
    return releases_->make_handle(result.buffer);
  else if constexpr (std::same_as<Reply, host_buffer>)
    return make_host_buffer(releases_->make_handle(result.buffer), workers_.arenas(),
                            result.in_host_memory.value());
  else if constexpr (std::same_as<Reply, exported_lease>)
    return leases_.make_export(caller);
  else if constexpr (std::same_as<Reply, host_data>)
    return std::move(request.data);
  else if constexpr (std::same_as<Reply, leased_buffer>)
    return leases_.make_handle(caller);
  else if constexpr (std::same_as<Reply, world_capabilities>)
    return list_capabilities();
  else
    return Reply{modules_.finish_load(std::move(request.code), result.returned)};
}

/// The reply is made even if an error takes its place, since destroying it frees what it holds.
void request_broker::succeed(caller_id caller, const runtime::success& result) {
  auto request = close(caller);
  if (request.forced)
    ++request.totals->errors[request.forced->code];
  else
    request.totals->bytes += result.bytes;
  std::visit(
      [&]<class Reply>(completion<Reply>& reply) {
        if constexpr (std::same_as<Reply, task_library>)
          actors_.note_loaded(request.code->id);
        auto made = make_reply<Reply>(caller, request, result);
        if constexpr (std::same_as<Reply, any_buffer>)
          names_.publish(caller, made);
        leases_.remove(caller);
        request.forced ? reply(*request.forced) : reply(std::move(made));
      },
      request.reply.value());
}

void request_broker::fail(caller_id caller, failure why) {
  auto request = close(caller);
  ++request.totals->errors[why.code];
  leases_.remove(caller);
  names_.abandon(caller);
  if (request.code)
    modules_.abandon(*request.code);
  if (request.totals == &counts_.of<run_sequence>() && why.code == errc::out_of_memory &&
      why.effect != effect::not_started)
    sequences_.back_off();
  request.chain.break_with(why);
  std::visit([&](auto& reply) { reply(std::move(why)); }, request.reply.value());
}

} // namespace regroup::service
