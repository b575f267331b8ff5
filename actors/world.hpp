#pragma once

#include "actors/barrier.hpp"
#include "actors/world_ranks.hpp"
#include "runtime/pool/pacer.hpp"
#include "runtime/service/event_publisher.hpp"
#include "runtime/service/request_broker.hpp"

#include <caf/typed_event_based_actor.hpp>

namespace regroup::actors {

/// Owns a broker and the ranks that it runs on, and gives them a mailbox and a clock.
class world final : public supervising_world::base {
public:
  world(caf::actor_config& cfg, regroup::config settings);

  const char* name() const override { return "regroup.world"; }

  behavior_type make_behavior() override;
  resume_result resume(compat::executor* context, std::size_t most_messages) override;

  /// However the world ends, every promise is answered and every worker reaped.
  void on_exit() override;

private:
  /// Every message that concerns the ledger is handled in here, between catching up and polling.
  /// Returns false, and does not call `handle`, if the world has halted.
  template <class F>
  bool turn(F handle) {
    const auto now = std::chrono::steady_clock::now();
    catch_up(now);
    const bool running = broker_ != nullptr;
    if (running)
      handle();
    end_turn(now);
    return running;
  }

  // world.cpp: its requests. Those with no `answer` of their own go to the broker.
  template <class... Requests>
  behavior_type handlers_for(detail::type_list<Requests...> all);
  template <class Request>
  caf::result<typename Request::reply> answer(const Request& request);
  caf::result<regroup::done> answer(const flush_ranks& request);
  caf::result<regroup::done> answer(const create_barrier& request);
  caf::result<regroup::done> answer(const wait_at_barrier& request);
  caf::result<regroup::done> answer(const destroy_barrier& request);
  caf::result<regroup::done> answer(const subscribe& request);
  caf::result<regroup::done> answer(const unsubscribe& request);
  caf::result<regroup::done> answer(const shutdown& request);
  caf::result<device_actor> answer(const get_device& request);
  world_status answer(const status& request);
  world_health answer(const health& request);
  world_metrics answer(const regroup::metrics& request);
  flight_record answer(const dump_flight& request);
  template <class Request>
  caf::result<regroup::done> pass_to_barriers(Request request);
  caf::error refuse(request_metrics& totals) const;

  // world_turns.cpp: what it does around each message.
  void catch_up(time_point now);
  void end_turn(time_point now);
  void poll(time_point now);
  bool whole();
  void set_alarm(time_point now);
  void take(const rank_news& news);
  void serve_faults();
  void note_device(const device_status& now);
  void note_fault(const event& fault);
  void publish(const event& news);
  void write_log(log_level level, rank_id rank, std::string_view text);

  // world_life.cpp: its start and its end.
  void start();
  void open_ranks();
  void adopt(const placement& where);
  void start_barriers();
  void on_down(const caf::actor_addr& ended, const caf::error& reason);
  void lose_context(const runtime::context_lost& fault);
  void begin_shutdown(duration grace, caf::response_promise promise);
  void continue_shutdown(time_point now);
  void halt(const failure& why);

  regroup::config settings_;
  placement placement_;
  std::shared_ptr<runtime::worker_host> host_;
  caf::actor reaper_;
  service::statistics statistics_;
  std::shared_ptr<world_ranks> ranks_;
  /// These two are null, and `devices_` is empty, once the world has halted.
  runtime::worker_pool* workers_ = nullptr;
  std::unique_ptr<service::request_broker> broker_;
  std::vector<device_status> devices_;
  /// The world halts with this at the end of the turn.
  std::optional<failure> obstacle_;
  failure halted_by_;
  /// The flight recorder held these when the world halted.
  std::vector<request_record> last_requests_;
  service::event_publisher events_;
  std::vector<caf::actor_addr> subscribers_;
  barrier_actor barriers_;
  std::shared_ptr<barrier_definitions> barrier_definitions_ =
      std::make_shared<barrier_definitions>();

  bool polling_ = false;
  time_point polled_{};
  /// When a call of a Python actor was last seen open.
  time_point called_{};
  /// When to begin polling for the end of the open call.
  time_point for_call_ = runtime::never;
  runtime::pacer pacer_{!settings_.nodes.empty()};
  time_point alarm_ = runtime::never;

  std::vector<caf::response_promise> shutdowns_;
  time_point shutdown_due_ = runtime::never;
};

} // namespace regroup::actors
