#pragma once

#include "actors/barrier.hpp"
#include "actors/crew.hpp"
#include "actors/front_desk.hpp"
#include "actors/newsroom.hpp"
#include "actors/pacer.hpp"
#include "actors/remote/fleet.hpp"
#include "actors/statistics.hpp"
#include "actors/supervision.hpp"

#include <caf/typed_event_based_actor.hpp>

namespace regroup::actors {

/// A shell that gives the ledger a mailbox, a clock and supervised workers.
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
  template <class F>
  void turn(F handle) {
    const auto now = std::chrono::steady_clock::now();
    catch_up(now);
    if (desk_)
      handle();
    end_turn(now);
  }

  // world.cpp: its messages.
  template <class Request>
  auto to_desk(const char* type);
  template <class Request>
  auto to_barriers();
  template <class Request>
  void refuse(const Request& request);
  void catch_up(time_point now);
  void end_turn(time_point now);
  void poll(time_point now);
  bool whole();
  void set_alarm(time_point now);
  caf::result<device_actor> find_device(rank_id rank) const;
  world_health check_health();
  world_status describe();

  // world_life.cpp: its start, its children and its end.
  void start();
  void start_here();
  void place(const runtime::probe_result& found);
  void adopt(const placement& where);
  void start_barriers();
  supervised_device make_device(const device_status& last);
  void start_device(rank_id rank);
  void on_down(const caf::actor_addr& ended, const caf::error& reason);
  void note_device(const device_status& now);
  void follow_device(const device_context_changed& news);
  void take_fault(const event& fault);
  void publish(const event& news);
  void write_log(log_level level, rank_id rank, std::string_view text);
  void lose_context(rank_id rank, const std::string& cause);
  void begin_shutdown(duration grace, caf::response_promise promise);
  void continue_shutdown(time_point now);
  void halt(const failure& why);

  // world_nodes.cpp: the same where its ranks are on nodes.
  void start_on_nodes();
  device_actor make_stand_in(const device_status& last);

  regroup::config settings_;
  placement placement_;
  std::shared_ptr<runtime::machine> host_;
  caf::actor reaper_;
  statistics statistics_;
  /// Null once the world has halted.
  std::unique_ptr<front_desk> desk_;
  /// The desk's workers are one of these.
  runtime::dispatcher* here_ = nullptr;
  remote::fleet* fleet_ = nullptr;
  remote::lines lines_;
  failure halted_by_;
  /// What the flight recorder held then, and what was known of the nodes.
  std::vector<request_record> last_requests_;
  std::vector<node_status> last_nodes_;
  crew crew_;
  newsroom news_;
  barrier_actor barriers_;
  std::shared_ptr<barrier_definitions> barrier_definitions_ =
      std::make_shared<barrier_definitions>();

  bool polling_ = false;
  pacer pacer_{!settings_.nodes.empty()};
  time_point alarm_ = runtime::never;

  std::vector<caf::response_promise> shutdowns_;
  time_point shutdown_due_ = runtime::never;
};

} // namespace regroup::actors
