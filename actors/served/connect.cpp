// The actors of a client: a proxy for the world and each device in the client's own system, and a
// broker in a network of its own.

#include "actors/remote/network.hpp"
#include "actors/served/connection.hpp"
#include "actors/served/local_socket.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"

#include <regroup/served.hpp>

#include <caf/event_based_actor.hpp>

#include <future>

namespace regroup::served {
namespace {

/// Stands for a served world or one of its devices. Requests go past its mailbox, so they are
/// answered even after it has ended, which it does when it is sent `wake_up`.
class proxy final : public caf::event_based_actor {
public:
  /// The world's proxy has a reaper, which it wakes at its end. A device's knows that proxy.
  proxy(caf::actor_config& cfg, std::shared_ptr<connection> to_server, rank_id device,
        caf::actor reaper, caf::actor_addr world)
      : event_based_actor{cfg}, to_server_{std::move(to_server)}, device_{device},
        reaper_{std::move(reaper)}, world_{std::move(world)} {}

  const char* name() const override { return "regroup.proxy"; }

  caf::behavior make_behavior() override {
    return {[this](actors::wake_up) { quit(); }};
  }

  // NOLINTBEGIN(readability-avoid-return-with-void-value): it is void only in CAF 0.17
  compat::enqueued enqueue(caf::mailbox_element_ptr mail, compat::executor* context) override {
    if (const auto& content = mail->content();
        content.match_elements<caf::exit_msg>() || content.match_elements<actors::wake_up>())
      return event_based_actor::enqueue(std::move(mail), context);
    to_server_->submit(
        {mail->sender, mail->mid, ctrl(), caf::actor_cast<caf::strong_actor_ptr>(world_)}, device_,
        compat::take_content(*mail));
    return static_cast<compat::enqueued>(true);
  }
  // NOLINTEND(readability-avoid-return-with-void-value)

  using event_based_actor::enqueue;

  void on_exit() override {
    if (reaper_)
      compat::post(std::exchange(reaper_, {}), actors::wake_up{});
  }

private:
  std::shared_ptr<connection> to_server_;
  rank_id device_;
  caf::actor reaper_;
  caf::actor_addr world_;
};

/// What `connect`, the broker and the reaper share.
struct client_parts {
  caf::actor_system& system;
  runtime::unique_fd socket{};
  /// This is empty within the machine.
  std::string host{};
  std::shared_ptr<mapped_memory> memory{};
  /// The broker sets these, and then keeps or breaks the promise.
  std::shared_ptr<channel> link{};
  std::shared_ptr<connection> to_server{};
  std::promise<void> welcomed{};
  std::promise<void> ended{};
  /// This is set before the first request.
  caf::actor_addr world{};
  /// Only the network's thread uses this.
  std::optional<failure> problem{};
};

/// Owns a client's connection, and keeps its time.
class client_broker final : public caf::io::broker {
public:
  client_broker(caf::actor_config& cfg, remote::network& net, client_parts& parts)
      : broker{cfg}, network_{net}, parts_{parts} {}

  const char* name() const override { return "regroup.connection"; }

  caf::behavior make_behavior() override {
    const auto handle = network_.adopt(this, std::move(parts_.socket), parts_.host);
    parts_.link = std::make_shared<channel>(*this, handle, parts_.host.empty());
    parts_.to_server = std::make_shared<connection>(
        parts_.link, parts_.memory,
        connection::hooks{std::bind_front(&client_broker::device_for, this),
                          [this] { keep_time(); }});
    parts_.link->send(hello(), true);
    return compat::tolerant(
        this, [](const caf::error&) {},
        [this](const caf::io::new_data_msg& news) { receive(news); },
        [this](const caf::io::data_transferred_msg& news) { parts_.link->note_written(news); },
        [this](const caf::io::connection_closed_msg&) { quit(); },
        [this](actors::check_deadlines) { keep_time(); });
  }

  void on_exit() override {
    const auto why =
        parts_.problem.value_or(failure{errc::start_failed, no_rank, "it has hung up"});
    if (parts_.to_server)
      parts_.to_server->lose("the connection to the server is over: " + why.cause);
    if (!welcomed_)
      parts_.welcomed.set_exception(std::make_exception_ptr(request_failed{why}));
    for (const auto& [rank, each] : std::exchange(devices_, {}))
      actors::notify<caf::actor>(each, actors::wake_up{});
    parts_.ended.set_value();
  }

private:
  void receive(const caf::io::new_data_msg& news) try {
    parts_.link->receive(news, [&](const frame& next) { parts_.to_server->take(next); });
    if (parts_.to_server->terms() && !std::exchange(welcomed_, true))
      parts_.welcomed.set_value();
    network_.stay_awake();
  } catch (const request_failed& refusal) {
    parts_.problem = refusal.error();
    quit();
  } catch (const std::exception& problem) {
    parts_.problem = {errc::start_failed, no_rank, runtime::explain(problem)};
    quit();
  }

  void keep_time() {
    if (const auto next = parts_.to_server->expire(); next != runtime::never)
      timer_.ring_by(this, next);
  }

  caf::actor device_for(rank_id rank) {
    auto known = caf::actor_cast<caf::actor>(devices_[rank]);
    if (!known) {
      known = parts_.system.spawn<proxy>(parts_.to_server, rank, caf::actor{}, parts_.world);
      devices_[rank] = known.address();
    }
    return known;
  }

  remote::network& network_;
  client_parts& parts_;
  std::map<rank_id, caf::actor_addr> devices_;
  actors::deadline_timer timer_;
  bool welcomed_ = false;
};

/// Owns a client's network. Its destruction sends what is left to send, and blocks.
class client_network {
public:
  client_network(caf::actor_system& system, const std::string& address, const connect_options& how)
      : parts_{system} {
    const auto own = dial(address, how);
    runtime::require_headroom(); // CAF ends the process if its network lacks it
    network_.emplace(
        own,
        [this](const remote::tls_problem& seen) {
          parts_.problem = {errc::start_failed, no_rank, seen.cause};
        },
        remote::network::traffic::clients);
    broker_ = remote::network::spawn<client_broker>(network_->system(), *network_, parts_);
  }
  client_network(const client_network&) = delete;
  client_network& operator=(const client_network&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can throw here
  ~client_network() {
    if (grace_) {
      if (parts_.memory)
        parts_.memory->leave(*parts_.link, *grace_);
      parts_.link->finish();
      ended_.wait_until(runtime::later(std::chrono::steady_clock::now(), *grace_));
    }
    caf::anon_send_exit(std::exchange(broker_, {}), caf::exit_reason::user_shutdown);
    network_.reset();
    if (parts_.memory)
      parts_.memory->finish();
  }

  std::shared_ptr<connection> await_welcome(time_point limit) {
    if (welcomed_.wait_until(limit) != std::future_status::ready)
      throw std::runtime_error{"it has not answered in time"};
    welcomed_.get();
    grace_ = parts_.to_server->terms().value().fence_grace;
    return parts_.to_server;
  }

  /// Has the world's proxy end with the connection.
  void attach(const caf::actor_addr& world) {
    parts_.world = world;
    broker_->attach_functor(
        [world](const caf::error&) { actors::notify<caf::actor>(world, actors::wake_up{}); });
  }

private:
  /// Returns the client's credentials, if it needs any.
  std::optional<remote::credentials> dial(const std::string& address, const connect_options& how) {
    const auto remote_address = runtime::parse_address(address);
    if (!remote_address) {
      parts_.socket = dial_socket(address);
      parts_.memory = std::make_shared<mapped_memory>(
          std::make_shared<client_presence>(parts_.socket, how.timeout));
      return std::nullopt;
    }
    remote::credentials own{how.certs, "world"};
    if (auto problem =
            how.certs.empty() ? "certs is not set, and HOST:PORT needs mutual TLS" : own.check())
      throw request_failed{{errc::invalid_argument, no_rank, std::move(*problem)}};
    parts_.socket = runtime::dial(*remote_address, how.timeout, runtime::doorbell{});
    parts_.host = remote_address->host;
    return own;
  }

  client_parts parts_;
  std::future<void> welcomed_ = parts_.welcomed.get_future();
  std::future<void> ended_ = parts_.ended.get_future();
  std::optional<remote::network> network_;
  caf::actor broker_;
  /// This is set once the server has welcomed the client.
  std::optional<duration> grace_;
};

world_actor open_connection(caf::actor_system& system, const std::string& address,
                            const connect_options& how) {
  const auto limit = runtime::later(std::chrono::steady_clock::now(), how.timeout);
  const auto own = std::make_shared<client_network>(system, address, how);
  const auto to_server = own->await_welcome(limit);
  const auto world = system.spawn<proxy>(to_server, no_rank, actors::spawn_reaper(system, [own] {}),
                                         caf::actor_addr{});
  own->attach(world.address());
  return caf::actor_cast<world_actor>(world);
}

} // namespace
} // namespace regroup::served

regroup::world_actor regroup::connect(caf::actor_system& system, const std::string& address,
                                      const connect_options& how) {
  const auto failed = [&](errc code, const std::string& cause) {
    return request_failed{
        {code, no_rank, fmt::format("cannot connect to {}: {}", runtime::quote(address), cause)}};
  };
  if (how.timeout <= duration::zero())
    throw failed(errc::invalid_argument, "timeout must be positive");
  try {
    return served::open_connection(system, address, how);
  } catch (const request_failed& problem) {
    throw failed(problem.error().code, problem.error().cause);
  } catch (const std::runtime_error& problem) {
    throw failed(errc::start_failed, runtime::explain(problem));
  }
}
