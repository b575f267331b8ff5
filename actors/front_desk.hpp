#pragma once

#include "actors/loaded_code.hpp"
#include "actors/release_queue.hpp"
#include "actors/step_reader.hpp"
#include "actors/supervision.hpp"
#include "runtime/base/pool.hpp"
#include "runtime/ledger/ledger.hpp"
#include "runtime/workforce.hpp"

#include <regroup/protocol.hpp>

#include <caf/response_promise.hpp>

namespace regroup::actors {

/// Turns requests into ledger entries, keeps their promises, and turns verdicts into replies.
/// Only the world actor may call it, since only its own actor may deliver a promise.
class front_desk final : private runtime::reply_sink {
public:
  /// The caller then has `workers` report to the ledger.
  front_desk(const config& settings, runtime::machine& host,
             std::unique_ptr<runtime::workforce> workers);

  runtime::workforce& workers() { return *workers_; }
  runtime::ledger& ledger() { return ledger_; }

  /// Brings the ledger up to date with the time, and with the handles that have been dropped.
  /// Throws `runtime::context_lost`.
  void catch_up(time_point now);

  void know_hardware(const placement& where);

  /// Where the requests that follow are counted.
  void count_in(request_metrics& totals) { counting_ = &totals; }

  /// Fails every request that is open.
  void halt(const failure& why);

  /// What the ledger has had to tell. The caller empties it.
  std::vector<event>& news() { return news_; }

  /// Who waits for the entry that a ticket names, if anyone does.
  caf::strong_actor_ptr sender_of(std::uint32_t entry);

  /// The part of the world's status that the ledger knows.
  world_status describe() const;

  void submit(const allocate& request, caf::response_promise promise);
  void submit(const allocate_host& request, caf::response_promise promise);
  void submit(const copy& request, caf::response_promise promise);
  void submit(const await_buffer& request, caf::response_promise promise);
  void submit(const upload& request, caf::response_promise promise);
  void submit(const download& request, caf::response_promise promise);
  void submit(const lease& request, caf::response_promise promise);
  void submit(const borrow& request, caf::response_promise promise);
  void submit(const group& request, caf::response_promise promise);
  void submit(const join& request, caf::response_promise promise);
  void submit(const load_module& request, caf::response_promise promise);
  void submit(const compile_module& request, caf::response_promise promise);
  void submit(const load_library& request, caf::response_promise promise);
  void submit(const create_team& request, caf::response_promise promise);
  void submit(const destroy_team& request, caf::response_promise promise);
  void submit(const cancel& request, caf::response_promise promise);
  void submit(const capabilities& request, caf::response_promise promise);
  void submit(const flush_ranks& request, caf::response_promise promise);
  void submit(const await_ready& request, caf::response_promise promise);

  template <class Collective>
    requires std::constructible_from<collective, Collective>
  void submit(const Collective& request, caf::response_promise promise) {
    const auto call = operands_.front().read(request);
    if (const auto terms = open(request.options, std::move(promise)))
      ledger().collective(*terms, request.options.team, {&call, 1});
  }

  template <class Compute>
    requires requires(step_reader reader, Compute request) { reader.read(request); }
  void submit(const Compute& request, caf::response_promise promise) {
    const auto terms = open(request.options, std::move(promise));
    if (!terms)
      return;
    if (std::same_as<typename Compute::reply, task_done>)
      open_[terms->caller].wants = answer::returned_bytes;
    ledger().compute(*terms, steps_.read(request));
  }

private:
  /// Where the verdict does not show which reply is due.
  enum class answer : std::uint8_t {
    plain,
    capabilities,
    returned_bytes,
    gpu_module,
    task_library
  };

  /// What a lease or a borrow needs until its reply.
  struct handover {
    rank_id rank = no_rank;
    /// What a lease is for.
    any_buffer buffer{};
    /// The memory of a borrow, until the porter keeps it.
    std::shared_ptr<void> loan{};
    std::optional<borrow> borrowing{};
    runtime::entry_ref entry{};
    int device = host_memory;
    std::shared_ptr<runtime::service_arena> arena{};
    std::shared_ptr<void> mapped{};
  };

  struct open_request {
    caf::response_promise promise;
    regroup::chain chain;
    request_metrics* totals = nullptr;
    time_point since{};
    std::unique_ptr<handover> shared{};
    /// What a download is filling, and will answer with.
    std::optional<host_data> data{};
    answer wants = answer::plain;
    /// What a load will answer with.
    std::shared_ptr<detail::loaded_code> code{};
    /// An injected error that takes the place of its success.
    std::shared_ptr<const failure> forced{};
  };

  void succeed(runtime::caller_id caller, const runtime::success& result) override;
  void fail(runtime::caller_id caller, failure why) override;
  void tell(const event& news) override { news_.push_back(news); }
  void offer(runtime::caller_id caller, const runtime::lease_offer& what) override;
  void give_back(std::uint32_t slot) override { porter_->give_back(slot); }

  void take(const release_queue::owned& gone);
  void take(memory_reached& news);
  void take(const lease_ended& news);
  void inspect_loan(handover& shared, const runtime::lease_offer& what);
  leased_buffer make_lease(const handover& shared);

  /// Registers a request. Returns nothing if it has been refused.
  std::optional<runtime::terms> open(const options& how, caf::response_promise promise);
  runtime::terms open_regardless(const options& how, caf::response_promise promise);
  std::optional<failure> refusal_of(const options& how, runtime::caller_id caller);
  void load(const options& how, caf::response_promise promise, runtime::module_kind kind,
            std::string_view contents, std::optional<failure> problem);
  std::optional<failure> add_module(runtime::module_kind kind, std::string_view contents);
  void deliver_code(open_request& request, const runtime::success& result);
  world_capabilities list_capabilities() const;
  open_request close(runtime::caller_id caller);

  config settings_;
  placement placement_;
  std::shared_ptr<runtime::porter> porter_;
  /// Loans that came before the placement was known.
  std::vector<runtime::lease_offer> early_offers_;
  request_metrics* counting_ = nullptr;
  time_point now_{};
  bool excused_ = false;
  std::vector<event> news_;
  runtime::pool<open_request> open_;
  std::shared_ptr<release_queue> releases_ = std::make_shared<release_queue>();
  std::uint64_t world_;
  std::unique_ptr<runtime::workforce> workers_;
  runtime::ledger ledger_;
  runtime::module_id last_module_ = 0;
  std::size_t modules_ = 0;
  step_reader steps_{world_};
  /// One for each operation of the largest group so far.
  std::vector<operands> operands_{1};
  std::vector<runtime::collective_call> calls_;
};

} // namespace regroup::actors
