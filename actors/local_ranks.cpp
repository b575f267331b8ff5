#include "actors/world_ranks.hpp"
#include "runtime/pool/placement.hpp"
#include "runtime/pool/worker_needs.hpp"

namespace regroup::actors {
namespace {

/// Owns the pool and the supervisor of a world whose ranks are on this machine, and places them.
class local_ranks final : public world_ranks {
public:
  local_ranks(rank_context context, runtime::rank_observer world)
      : context_{std::move(context)}, world_{std::move(world)} {}

  runtime::worker_pool& open() override {
    workers_ = std::make_unique<runtime::local_workers>(0, settings().ranks, settings());
    return *workers_;
  }

  void start(runtime::rank_sink& ledger) override {
    workers_->report_to(ledger);
    const auto follow = [this, &ledger](const device_status& now, bool in_state) {
      world_.device_changed(now);
      if (in_state && now.state == device_state::down)
        ledger.rank_down(now.rank, now.down_cause);
      else if (in_state)
        ledger.rank_revived(now.rank);
    };
    std::vector<device_status> fresh(static_cast<std::size_t>(settings().ranks));
    for (rank_id rank = 0; auto& each : fresh)
      each.rank = rank++;
    supervisor_ = std::make_unique<rank_supervisor>(
        context_, *workers_, fresh, rank_supervisor::observer{follow, world_.fault});
    runtime::needs_probe(settings()) ? start_probe(context_) : place(machine_info{});
  }

  void take(const rank_news& news, time_point now) override {
    if (const auto* found = std::get_if<runtime::probe_result>(&news.what))
      place(*found);
    else
      supervisor_->take(news, now);
  }

  device_actor device(rank_id rank) const override { return supervisor_->device(rank); }

  void strike_at_shutdown(testing::injector& faults) const override {
    supervisor_->strike_at_shutdown(faults);
  }

  void stop(const failure& why) override {
    if (const auto last = std::move(supervisor_))
      last->stop(why);
    workers_.reset();
  }

private:
  const config& settings() const { return context_.settings; }

  std::variant<placement, failure> plan(const runtime::probe_result& found) const {
    if (const auto* problem = std::get_if<failure>(&found))
      return *problem;
    auto outcome = runtime::place_ranks(settings(), std::get<machine_info>(found));
    if (const auto* where = std::get_if<placement>(&outcome)) {
      const auto ranks = static_cast<std::size_t>(settings().ranks);
      if (auto lack = runtime::check_resources(settings(), *where, ranks))
        return std::move(*lack);
    }
    return outcome;
  }

  void place(const runtime::probe_result& found) {
    const auto outcome = plan(found);
    if (const auto* problem = std::get_if<failure>(&outcome)) {
      world_.cannot_start(*problem);
      return;
    }
    const auto& where = std::get<placement>(outcome);
    workers_->know_placement(where);
    world_.placed(where);
    supervisor_->start(
        [this, where](rank_id rank) { return runtime::spec_for(settings(), where, rank); });
  }

  rank_context context_;
  runtime::rank_observer world_;
  std::unique_ptr<runtime::local_workers> workers_;
  std::unique_ptr<rank_supervisor> supervisor_;
};

} // namespace

std::shared_ptr<world_ranks> make_local_ranks(rank_context context, runtime::rank_observer world) {
  return std::make_shared<local_ranks>(std::move(context), std::move(world));
}

} // namespace regroup::actors
