// The connections are CAF's own streams over its own TLS sessions, and those of nodes speak its
// BASP. They are put together here because those that `caf::openssl::publish` makes trust their
// peers too far: they make room for a message of any length, spin while a stranger withholds the
// handshake, let one connection's error fail the next call on any other, and keep the system from
// ending while a frozen peer leaves bytes unread.

#include "actors/remote/network.hpp"

#include "actors/remote/tls_alerts.hpp"
#include "runtime/base/spin.hpp"
#include "runtime/pool/remote/batch.hpp"

#include <caf/io/network/doorman_impl.hpp>
#include <caf/io/network/stream_impl.hpp>
#include <caf/openssl/session.hpp>
#include <caf/policy/tcp.hpp>
#include <fmt/core.h>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <deque>
#include <map>

REGROUP_REGISTER_NETWORK()

namespace regroup::remote {
namespace {

namespace net = caf::io::network;
using problem_handler = std::function<void(const tls_problem&)>;

/// Peers that have not shown a certificate yet. One more takes the place of the oldest.
constexpr std::size_t most_strangers = 64;

net::default_multiplexer& multiplexer_of(caf::actor_system& system) {
  return dynamic_cast<net::default_multiplexer&>(system.middleman().backend());
}

/// A peer whose machine has gone silent is given up after half a minute.
void keep_alive(int socket) {
  for (const auto [level, name, value] : {std::array<int, 3>{SOL_SOCKET, SO_KEEPALIVE, 1},
                                          {IPPROTO_TCP, TCP_KEEPIDLE, 15},
                                          {IPPROTO_TCP, TCP_KEEPINTVL, 5},
                                          {IPPROTO_TCP, TCP_KEEPCNT, 3}})
    ::setsockopt(socket, level, name, &value, sizeof value);
}

/// What a connection's scribe, its stream and the doorman share.
struct tls_state {
  bool is_plain() const { return peer.host.empty(); }

  void hang_up() {
    closed = true;
    ::shutdown(socket, SHUT_RDWR);
  }

  void refuse(std::string cause, bool rejected = false) {
    if (!closed)
      (*on_problem)({peer, std::move(cause), rejected});
    hang_up();
  }

  /// Goes on once the handshake is over, if the peer is the host that was dialled.
  void establish() {
    if (!dialled.name.empty() && !dialled.fits(ssl)) {
      refuse(fmt::format("its certificate is not for the host {}", dialled.name), true);
      return;
    }
    established = true;
    on_established();
  }

  void refuse_for(const alert_listener& alerts) {
    if (const auto why = alerts.heard())
      refuse(why->cause, why->rejected);
  }

  int socket;
  const problem_handler* on_problem;
  /// This is empty for a connection that has been accepted.
  expected_host dialled;
  runtime::host_port peer = runtime::peer_of(socket);
  /// A connection within the machine has none.
  caf::openssl::session_ptr session{};
  const ssl_st* ssl = nullptr;
  std::function<void()> on_established{};
  std::function<void(const std::shared_ptr<tls_state>&)> on_introduced{};
  /// The body of the peer's first message, which names its actor system.
  std::string introduction{};
  bool established = false;
  bool closed = false;
};

struct tls_policy {
  explicit tls_policy(std::shared_ptr<tls_state> shared) : tls{std::move(shared)} {}

  net::rw_state read_some(std::size_t& result, int socket, void* to, std::size_t bytes) const {
    if (tls->is_plain())
      return caf::policy::tcp::read_some(result, socket, to, bytes);
    if (!tls->established) {
      // Asked for no bytes, a session goes on with its handshake, and says when that is over.
      const auto state = checked([&] { return tls->session->read_some(result, socket, to, 0); });
      if (state != net::rw_state::indeterminate)
        return state;
      tls->establish();
    }
    return checked([&] { return tls->session->read_some(result, socket, to, bytes); });
  }

  net::rw_state write_some(std::size_t& result, int socket, const void* from,
                           std::size_t bytes) const {
    if (tls->is_plain()) {
      // What a peer has sent before it died is still to be read, and the end comes after that.
      if (caf::policy::tcp::write_some(result, socket, from, bytes) == net::rw_state::failure) {
        ::shutdown(socket, SHUT_RDWR);
        result = bytes;
      }
      return net::rw_state::success;
    }
    return checked([&] { return tls->session->write_some(result, socket, from, bytes); });
  }

  /// What TLS has decrypted already raises no event.
  bool must_read_more(int socket, std::size_t /*wanted*/) const {
    return tls->session && tls->session->must_read_more(socket, 1);
  }

  template <class F>
  net::rw_state checked(F call) const {
    const alert_listener alerts;
    const auto state = tls->closed ? net::rw_state::failure : call();
    if (state == net::rw_state::failure)
      tls->refuse_for(alerts);
    return state;
  }

  std::shared_ptr<tls_state> tls;
};

/// Owns one connection's socket and its TLS session.
class tls_scribe final : public caf::io::scribe {
public:
  tls_scribe(caf::actor_system& system, runtime::unique_fd connected, expected_host dialled,
             const problem_handler& handler)
      : scribe{net::conn_hdl_from_socket(connected.get())},
        tls_{std::make_shared<tls_state>(tls_state{connected.get(), &handler, std::move(dialled)})},
        stream_{multiplexer_of(system), connected.get(), tls_}, socket_{std::move(connected)} {
    const int socket = socket_.get();
    tls_->established = tls_->is_plain();
    if (tls_->established)
      return;
    keep_alive(socket);
    tls_->on_established = [this] { flush(); };
    const alert_listener alerts;
    try {
      tls_->session = caf::openssl::make_session(system, socket, tls_->dialled.name.empty());
      tls_->ssl = alerts.session();
    } catch (const std::runtime_error& error) { // it reads the files each time
      tls_->refuse(fmt::format("{} on this side: {}", error.what(), take_tls_error()));
    }
    if (!tls_->session) {
      tls_->refuse_for(alerts);
      tls_->hang_up();
    }
  }

  const std::shared_ptr<tls_state>& state() const { return tls_; }

  void configure_read(caf::io::receive_policy::config wanted) override {
    if (wanted.second > longest_message)
      tls_->refuse(fmt::format("it announced a message of {} bytes, and the limit is {}",
                               wanted.second, longest_message));
    else
      stream_.configure_read(wanted);
    if (!std::exchange(started_, true))
      stream_.start(this);
  }

  /// BASP reads a header and then a body, each whole.
  bool consume(compat::executor* context, const void* data, std::size_t bytes) override {
    if (++reads_ == 2 && tls_->on_introduced) {
      tls_->introduction.assign(static_cast<const char*>(data), bytes);
      tls_->on_introduced(tls_);
    }
    return tls_->closed || scribe::consume(context, data, bytes);
  }

  void flush() override {
    if (tls_->established)
      stream_.flush(this);
  }

  void graceful_shutdown() override {
    tls_->hang_up();
    detach(&stream_.backend(), false);
  }

  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  compat::io_buffer& wr_buf() override { return stream_.wr_buf(); }
  compat::io_buffer& rd_buf() override { return stream_.rd_buf(); }
  std::string addr() const override { return tls_->peer.host; }
  std::uint16_t port() const override { return tls_->peer.port; }
  void add_to_loop() override { stream_.activate(this); }
  void remove_from_loop() override { stream_.passivate(); }

private:
  std::shared_ptr<tls_state> tls_;
  net::stream_impl<tls_policy> stream_;
  runtime::lent_fd socket_;
  bool started_ = false;
  std::uint64_t reads_ = 0;
};

/// Owns a listening socket, and makes a scribe of each connection that it accepts.
class tls_doorman final : public net::doorman_impl {
public:
  tls_doorman(caf::actor_system& system, runtime::unique_fd socket, const problem_handler& handler,
              bool for_basp)
      : doorman_impl{multiplexer_of(system), socket.get()}, socket_{std::move(socket)},
        on_problem_{handler}, known_{for_basp ? std::make_shared<peers>() : nullptr} {}

  bool new_connection() override {
    if (detached())
      return false;
    const auto next = caf::make_counted<tls_scribe>(parent()->system(),
                                                    runtime::unique_fd{acceptor_.accepted_socket()},
                                                    expected_host{}, on_problem_);
    if (next->state()->closed)
      return true;
    std::erase_if(strangers_, [](const auto& each) {
      const auto stranger = each.lock();
      return !stranger || stranger->established || stranger->closed;
    });
    if (strangers_.size() == most_strangers)
      strangers_.front().lock()->refuse("it has not finished its handshake, and others wait");
    strangers_.emplace_back(next->state());
    if (known_)
      next->state()->on_introduced = [known = known_](const auto& now) { supersede(*known, now); };
    parent()->add_scribe(next);
    return doorman::new_connection(&acceptor_.backend(), next->hdl());
  }

private:
  using peers = std::map<std::string, std::weak_ptr<tls_state>>;

  /// A world keeps its actor system from one connection to the next. BASP would go on with its last
  /// connection, which after a partition may look open for minutes. So that one is closed, and this
  /// one too, since BASP sees it before it sees that. The world then calls again.
  static void supersede(peers& known, const std::shared_ptr<tls_state>& now) {
    std::erase_if(known, [](const auto& each) { return each.second.expired(); });
    const auto [last, first] = known.try_emplace(now->introduction, now);
    if (first)
      return;
    last->second.lock()->hang_up();
    now->hang_up();
  }

  runtime::lent_fd socket_;
  const problem_handler& on_problem_;
  std::shared_ptr<peers> known_;
  std::deque<std::weak_ptr<tls_state>> strangers_;
};

} // namespace

std::function<void(const tls_problem&)> refusals_to(runtime::log_writer& log) {
  return [&log](const tls_problem& seen) {
    log.write(log_level::warning, no_rank,
              fmt::format("{} is refused: {}", to_string(seen.peer), seen.cause));
  };
}

network::settings::settings(const std::optional<credentials>& own, traffic kind) {
  runtime::occupy_standard_descriptors();
  load<caf::io::middleman>();
  if (own) {
    load<caf::openssl::manager>();
    compat::use_credentials(*this, own->authority, own->certificate, own->key);
  }
  if (kind == traffic::clients)
    compat::set_option(*this, "middleman.max-consecutive-reads", 1);
  compat::use_shared_queue(*this);
  compat::limit_scheduler(*this, 1);
  // A broker that polls from its mailbox lets the sockets be read this often.
  compat::set_option(*this, "scheduler.max-throughput", 4);
  compat::set_option(*this, "middleman.app-identifiers", std::vector<std::string>{"regroup"});
  compat::set_option(*this, "middleman.attach-utility-actors", true);
  compat::set_option(*this, "middleman.workers", 0);
  // BASP's own have one interval for all connections, where each world chooses its own.
  compat::set_option(*this, "middleman.heartbeat-interval", caf::timespan{0});
}

network::network(const std::optional<credentials>& own,
                 std::function<void(const tls_problem&)> on_problem, traffic kind)
    : on_problem_{std::move(on_problem)}, settings_{own, kind} {}

std::uint16_t network::publish(const caf::actor& whom, const runtime::host_port& at) {
  const caf::io::doorman_ptr door =
      caf::make_counted<tls_doorman>(system_, runtime::listen_at(at), on_problem_, true);
  const auto port = door->port();
  compat::post_parts(compat::basp_of(system_), caf::publish_atom{}, door, port,
                     caf::actor_cast<caf::strong_actor_ptr>(whom), std::set<std::string>{});
  return port;
}

std::function<void()> network::connect(caf::io::broker* self, runtime::unique_fd socket,
                                       std::string host) {
  const auto made = caf::make_counted<tls_scribe>(
      system_, std::move(socket), expected_host{std::move(host), true}, on_problem_);
  const caf::io::scribe_ptr scribe = made;
  compat::send_parts(self, compat::basp_of(system_), caf::connect_atom{}, scribe, scribe->port());
  return [connection = std::weak_ptr{made->state()}] {
    if (const auto open = connection.lock())
      open->hang_up();
  };
}

void network::accept_for(caf::io::broker* self, runtime::unique_fd listening) {
  self->add_doorman(
      caf::make_counted<tls_doorman>(system_, std::move(listening), on_problem_, false));
}

caf::io::connection_handle network::adopt(caf::io::broker* self, runtime::unique_fd socket,
                                          std::string host) {
  const auto made = caf::make_counted<tls_scribe>(system_, std::move(socket),
                                                  expected_host{std::move(host)}, on_problem_);
  self->add_scribe(made);
  return made->hdl();
}

void network::stay_awake() {
  constexpr std::chrono::microseconds spin{200};
  if (runtime::has_cores_to_spare() &&
      !std::exchange(awake_until_, std::chrono::steady_clock::now() + spin))
    poll_again();
}

/// CAF does not wait for its sockets while it has a job.
void network::poll_again() {
  system_.middleman().backend().post([this] {
    std::this_thread::yield();
    if (std::chrono::steady_clock::now() < awake_until_)
      poll_again();
    else
      awake_until_.reset();
  });
}

} // namespace regroup::remote
