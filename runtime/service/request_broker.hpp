#pragma once

#include "runtime/base/pool.hpp"
#include "runtime/ledger/ledger.hpp"
#include "runtime/pool/worker_host.hpp"
#include "runtime/service/checkpoints/job_table.hpp"
#include "runtime/service/completion.hpp"
#include "runtime/service/compute_reader.hpp"
#include "runtime/service/lease_table.hpp"
#include "runtime/service/module_registry.hpp"
#include "runtime/service/statistics.hpp"

namespace regroup::service {

/// Owns a world's ledger and the completions of its open requests. It turns requests into ledger
/// entries, and the ledger's answers into replies. One thread at a time uses it.
class request_broker final : private runtime::reply_sink {
public:
  /// The caller then has `workers` report to the ledger.
  request_broker(const config& settings, runtime::worker_host& host, runtime::worker_pool& workers,
                 statistics& counts);

  runtime::ledger& ledger() { return ledger_; }

  /// Brings the ledger up to date with the time, and with the handles that have been dropped.
  /// Throws `runtime::context_lost`.
  void catch_up(time_point now);

  /// `catch_up` has nothing to do before this time, unless the bell rings.
  time_point next_wakeup() const {
    return std::min(ledger_.next_wakeup(), checkpoints_.next_deadline());
  }

  void know_hardware(const placement& where);

  /// Calls `reply` exactly once, possibly before this returns.
  template <world_request Request>
  void submit(const Request& request, completion<typename Request::reply> reply) {
    start(request, open(std::move(reply), counts_.of<Request>()));
  }

  void submit(const save& request, completion<done> reply) {
    checkpoints_.start(request, std::move(reply));
  }
  void submit(const load& request, completion<buffer_listing> reply) {
    checkpoints_.start(request, std::move(reply));
  }
  void submit(const export_lease& request, completion<exported_lease> reply);

  // These are answered at once, and the metrics do not count them.
  void submit(const find& request, completion<any_buffer> reply);
  void submit(const list_buffers& request, completion<buffer_listing> reply);
  void submit(const drop& request, completion<done> reply);
  void submit(const find_module& request, completion<gpu_module> reply);
  void submit(const find_library& request, completion<task_library> reply);
  void submit(const drop_code& request, completion<done> reply);
  void submit(const destroy_team& request, completion<done> reply);
  void submit(const cancel& request, completion<cancel_result> reply);

  // Checkpoints need these two.

  /// Makes a buffer that has pages of its own, as a named one has, but no name yet.
  void allocate_apart(const allocate& request, completion<any_buffer> reply);
  /// Returns a handle that later requests of the same chain can use, and that keeps nothing alive.
  any_buffer allocate_ahead(const allocate_host& request, completion<host_buffer> reply);

  /// Serves a barrier: succeeds once all that came to `ranks` before the period `before` is over
  /// there.
  void flush(std::span<const rank_id> ranks, std::uint64_t before, time_point deadline,
             completion<done> reply);

  /// Goes on with what actors wait for. Returns whether that may have given workers commands.
  bool serve_actors() { return actors_.serve(); }

  /// Counts the requests that await their reply.
  std::size_t unanswered() const { return ledger_.unanswered() + checkpoints_.size(); }

  /// Refuses new requests from now on, but not those by which an open load goes on.
  void refuse_new(const failure& why) { ledger_.close(refusal_ = why); }

  /// Fails every request that is open.
  void halt(const failure& why);

  /// The events that the ledger has had to tell. The caller empties the list.
  std::vector<event>& news() { return news_; }

  /// Ends whoever waits for the entry that a ticket names. Returns whether there was one to end.
  bool end_sender_of(std::uint32_t entry);

  /// The part of the world's status that the ledger knows.
  world_status describe() const;

private:
  using caller_id = runtime::caller_id;

  /// Each of these replies has a case in `make_reply`.
  using any_completion =
      std::variant<completion<done>, completion<task_done>, completion<any_buffer>,
                   completion<host_buffer>, completion<host_data>, completion<leased_buffer>,
                   completion<gpu_module>, completion<task_library>, completion<world_capabilities>,
                   completion<exported_lease>>;

  struct open_request {
    /// The completion is empty once the request has been answered.
    std::optional<any_completion> reply{};
    request_metrics* totals = nullptr;
    time_point since{};
    regroup::chain chain{};
    /// The data that a download fills, and answers with.
    host_data data{};
    /// The code that a load answers with.
    std::shared_ptr<detail::loaded_code> code{};
    /// This injected error takes the place of the request's success.
    std::shared_ptr<const failure> forced{};
  };

  // requests.cpp defines the way of each request into the ledger.
  enum class allocation_for : std::uint8_t { client, actor, checkpoint };
  void start(const allocate& request, caller_id caller,
             allocation_for whom = allocation_for::client);
  buffer_id start(const allocate_host& request, caller_id caller);
  void start(const copy& request, caller_id caller);
  void start(const await_buffer& request, caller_id caller);
  void start(const upload& request, caller_id caller);
  void start(const download& request, caller_id caller);
  void start(const lease& request, caller_id caller, bool exported = false);
  void start(const borrow& request, caller_id caller);
  void start(const group& request, caller_id caller);
  void start(const join& request, caller_id caller);
  void start(const run_sequence& request, caller_id caller);
  void start(const seal& request, caller_id caller);
  void start(const load_actor& request, caller_id caller);
  void start(const call_actor& request, caller_id caller);
  void start(const create_team& request, caller_id caller);
  void start(const capabilities& request, caller_id caller);
  void start(const await_ready& request, caller_id caller);
  void load_code(const runtime::terms& how, module_registry::outcome added, bool compiles);

  template <collective_request Request>
  void start(const Request& request, caller_id caller) {
    const auto call = collectives_.front().read(request);
    call.inputs.prefetch();
    call.outputs.prefetch();
    if (const auto terms = accept(request.options, caller))
      ledger_.collective(*terms, request.options.team, {&call, 1});
  }

  template <class Request>
    requires requires(compute_reader& reader, const Request& request) { reader.read(request); }
  void start(const Request& request, caller_id caller) {
    if (const auto terms = accept(request.options, caller))
      ledger_.compute(*terms, compute_.read(request));
  }

  template <class Request>
    requires requires(module_registry& modules, const Request& request) { modules.add(request); }
  void start(const Request& request, caller_id caller) {
    if (const auto terms = accept(request.options, caller))
      load_code(*terms, modules_.add(request), std::same_as<Request, compile_module>);
  }

  // request_broker.cpp defines what all requests go through.
  caller_id open(any_completion reply, request_metrics& totals);
  /// Returns nothing, and fails the request, if `refusal_of` has a reason.
  std::optional<runtime::terms> accept(const options& how, caller_id caller);
  runtime::terms terms_of(const options& how, caller_id caller);
  std::optional<failure> refusal_of(const options& how, caller_id caller);
  open_request close(caller_id caller);

  template <class Reply>
  Reply make_reply(caller_id caller, open_request& request, const runtime::success& result);
  world_capabilities list_capabilities() const;

  void succeed(caller_id caller, const runtime::success& result) override;
  void fail(caller_id caller, failure why) override;
  void tell(const event& news) override { news_.push_back(news); }
  void offer(caller_id caller, const runtime::lease_offer& what) override {
    leases_.offer(caller, what);
  }
  void give_back(std::uint32_t slot) override { leases_.give_back(slot); }

  config settings_;
  runtime::worker_pool& workers_;
  statistics& counts_;
  time_point now_{};
  bool excused_ = false;
  std::optional<failure> refusal_;
  std::vector<event> news_;
  runtime::pool<open_request> open_;
  std::shared_ptr<release_queue> releases_ = std::make_shared<release_queue>();
  std::uint64_t world_;
  runtime::ledger ledger_;
  lease_table leases_;
  module_registry modules_;
  name_table names_;
  actor_table actors_;
  checkpoints::job_table checkpoints_;
  sequence_store sequences_{modules_};
  compute_reader compute_{world_, !settings_.nodes.empty(), sequences_};
  /// There is one reader for each operation of the largest group so far.
  std::vector<collective_reader> collectives_{1};
  std::vector<runtime::collective_call> calls_;
};

} // namespace regroup::service
