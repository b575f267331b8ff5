#pragma once

#include "actors/operands.hpp"
#include "actors/release_queue.hpp"
#include "actors/supervision.hpp"
#include "runtime/base/pool.hpp"
#include "runtime/dispatcher.hpp"

#include <regroup/protocol.hpp>

#include <caf/response_promise.hpp>

namespace regroup::actors {

/// Turns requests into ledger entries, keeps their promises, and turns verdicts into replies.
/// Only the world actor may call it, since only its own actor may deliver a promise.
class front_desk final : private runtime::reply_sink {
public:
  explicit front_desk(const config& settings);

  runtime::dispatcher& dispatcher() { return dispatcher_; }
  runtime::ledger& ledger() { return dispatcher_.ledger(); }
  release_queue& releases() { return *releases_; }

  /// Brings the ledger up to date with the time, and with the handles that have been dropped.
  time_point catch_up();

  /// Fails every request that is open.
  void halt(const failure& why);

  /// The part of the world's status that the ledger knows.
  world_status describe() const;

  void submit(const allocate& request, caf::response_promise promise);
  void submit(const allocate_host& request, caf::response_promise promise);
  void submit(const copy& request, caf::response_promise promise);
  void submit(const await_buffer& request, caf::response_promise promise);
  void submit(const upload& request, caf::response_promise promise);
  void submit(const download& request, caf::response_promise promise);
  void submit(const group& request, caf::response_promise promise);
  void submit(const join& request, caf::response_promise promise);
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

private:
  struct open_request {
    caf::response_promise promise;
    regroup::chain chain;
    /// What a download is filling, and will answer with.
    std::optional<host_data> data{};
    bool wants_capabilities = false;
  };

  void succeed(runtime::caller_id caller, const runtime::success& result) override;
  void fail(runtime::caller_id caller, failure why) override;

  /// Registers a request. Returns nothing if its chain is broken, and it has been refused.
  std::optional<runtime::terms> open(const options& how, caf::response_promise promise);
  runtime::terms open_regardless(const options& how, caf::response_promise promise);
  world_capabilities list_capabilities() const;
  open_request close(runtime::caller_id caller);

  config settings_;
  time_point now_{};
  runtime::pool<open_request> open_;
  std::shared_ptr<release_queue> releases_ = std::make_shared<release_queue>();
  runtime::dispatcher dispatcher_;
  /// One for each operation of the largest group so far.
  std::vector<operands> operands_{1};
  std::vector<runtime::collective_call> calls_;
};

} // namespace regroup::actors
