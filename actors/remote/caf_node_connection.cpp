#include "actors/remote/caf_node_connection.hpp"

#include "actors/remote/network.hpp"
#include "runtime/base/limits.hpp"
#include "runtime/base/side_thread.hpp"
#include "runtime/base/text.hpp"
#include "runtime/pool/remote/records.hpp"

#include <fmt/core.h>

namespace regroup::remote {
namespace {

using namespace std::chrono_literals;

/// Far above the credit of all of a node's ranks.
constexpr std::size_t most_unread_bytes = runtime::gib;

} // namespace

/// The world's end of one connection.
class caf_node_connection::receiver final : public caf::io::broker {
public:
  receiver(caf::actor_config& cfg, caf_node_connection& owner, network& net,
           runtime::unique_fd socket)
      : broker{cfg}, owner_{owner}, network_{net}, address_{runtime::peer_of(socket.get()).host},
        socket_{std::move(socket)} {}

  const char* name() const override { return "regroup.node_connection"; }

  caf::behavior make_behavior() override {
    close_ = network_.connect(this, std::move(socket_), owner_.node_.host);
    return compat::tolerant(
        this,
        [this](const caf::error&) {
          owner_.break_with({"it hung up, or is no node of regroup on this version of CAF"});
        },
        [this](caf::put_atom, std::string& batch) { owner_.arrive(std::move(batch)); },
        [this](const caf::node_id&, const caf::strong_actor_ptr& published,
               const std::set<std::string>&) {
          if (const auto listener = caf::actor_cast<caf::actor>(published)) {
            compat::monitor(this, listener, &receiver::on_down);
            compat::send_parts(this, listener, caf::open_atom{}, protocol_version());
          }
        },
        [this](caf::ok_atom, const caf::actor& session) { begin(session); },
        [this](caf::close_atom, const std::string& cause) {
          owner_.break_with({runtime::one_line(cause), true});
        });
  }

  void on_exit() override {
    if (close_)
      close_();
    const std::scoped_lock lock{owner_.mutex_};
    owner_.receiving_ = false;
    owner_.changed_.notify_one();
  }

private:
  void begin(const caf::actor& session) {
    std::unique_lock lock{owner_.mutex_};
    if (!session || owner_.to_session_ || owner_.end_)
      return;
    owner_.to_session_ = [session](std::optional<std::string> batch) {
      if (batch)
        compat::post_parts(session, caf::put_atom{}, std::move(*batch));
      else
        compat::post_parts(session, caf::close_atom{});
    };
    const auto connection = owner_.connection_;
    lock.unlock();
    session_ = session.address();
    compat::monitor(this, session, &receiver::on_down);
    owner_.arrive(opened{connection, address_});
  }

  /// The node's listener matters only until there is a session.
  void on_down(const caf::actor_addr& ended, const caf::error& reason) {
    if (!session_ || ended == session_)
      owner_.break_with({reason ? "its connection closed" : "it ended the session"});
  }

  caf_node_connection& owner_;
  network& network_;
  std::string address_;
  runtime::unique_fd socket_;
  std::function<void()> close_;
  caf::actor_addr session_;
};

caf_node_connection::caf_node_connection(runtime::host_port node, const config& settings,
                                         std::function<void()> wake)
    : node_{std::move(node)}, own_{settings.certs, "world"}, timeout_{settings.node_timeout},
      grace_{settings.fence_grace}, wake_{std::move(wake)},
      thread_{runtime::start_quietly("regroup-node", [this] { run(); })} {}

std::vector<caf_node_connection::arrival> caf_node_connection::take() {
  if (!any_arrivals_.load())
    return {};
  const std::scoped_lock lock{mutex_};
  any_arrivals_ = asleep_ = false;
  unread_bytes_ = 0;
  return std::exchange(arrivals_, {});
}

bool caf_node_connection::try_sleep() {
  const std::scoped_lock lock{mutex_};
  return asleep_ = arrivals_.empty();
}

void caf_node_connection::send(std::uint64_t connection, std::string batch) {
  const std::scoped_lock lock{mutex_};
  if (connection == connection_ && to_session_)
    to_session_(std::move(batch));
}

void caf_node_connection::hang_up(std::uint64_t connection, broken why) {
  const std::scoped_lock lock{mutex_};
  if (connection == connection_ && !end_)
    end_ = std::move(why);
  changed_.notify_one();
}

void caf_node_connection::finish() {
  const std::scoped_lock lock{mutex_};
  finishing_ = true;
  give_up_.ring();
  changed_.notify_one();
}

void caf_node_connection::join() {
  finish();
  if (thread_.joinable())
    thread_.join();
}

void caf_node_connection::run() {
  std::optional<network> net;
  for (duration pause = 20ms;; pause = std::min<duration>(2 * pause, 500ms)) {
    try {
      if (!net) {
        static std::mutex one_at_a_time; // or two connections would count the same room
        const std::scoped_lock lock{one_at_a_time};
        runtime::require_headroom();
        net.emplace(own_,
                    [this](const tls_problem& seen) { break_with({seen.cause, seen.rejected}); });
      }
      converse(*net);
    } catch (const std::exception& error) {
      arrive(broken{runtime::explain(error)});
    }
    std::unique_lock lock{mutex_};
    if (changed_.wait_for(lock, pause, [this] { return finishing_; }))
      break;
  }
  net.reset();
  ended_ = true;
  std::exchange(wake_, {})();
}

void caf_node_connection::converse(network& net) {
  auto socket = runtime::dial(node_, timeout_, give_up_);
  std::unique_lock lock{mutex_};
  ++connection_;
  end_.reset();
  receiving_ = true;
  lock.unlock();
  const auto receiving = network::spawn<receiver>(net.system(), *this, net, std::move(socket));
  arrive(keep_alive());
  caf::anon_send_exit(receiving, caf::exit_reason::kill);
  lock.lock();
  changed_.wait(lock, [this] { return !receiving_; });
}

/// Returns when the connection is over.
caf_node_connection::broken caf_node_connection::keep_alive() {
  std::unique_lock lock{mutex_};
  auto last_moment = runtime::never;
  for (int silent = 0; !end_;) {
    const bool leaving = last_moment != runtime::never;
    const bool beat = !changed_.wait_for(lock, timeout_ / beats_in_timeout,
                                         [&] { return end_ || (finishing_ && !leaving); });
    const auto now = std::chrono::steady_clock::now();
    silent = std::exchange(heard_, false) ? 0 : silent + static_cast<int>(beat);
    if (end_)
      break;
    if (silent == beats_in_timeout || now > last_moment || (finishing_ && !to_session_)) {
      end_ = {fmt::format("it was silent for node_timeout ({:g} s)", runtime::seconds(timeout_))};
    } else if (!beat) {
      last_moment = runtime::later(now, grace_);
      to_session_(std::nullopt);
    } else if (to_session_) {
      to_session_(std::string{});
    }
  }
  to_session_ = {};
  return end_.value();
}

void caf_node_connection::arrive(arrival what) {
  std::unique_lock lock{mutex_};
  const auto* batch = std::get_if<std::string>(&what);
  heard_ = !std::holds_alternative<broken>(what);
  if ((heard_ && (end_ || !to_session_)) || finishing_ || (batch != nullptr && batch->empty()))
    return;
  unread_bytes_ += batch != nullptr ? batch->size() : 0;
  if (unread_bytes_ > most_unread_bytes && !end_) {
    end_ = {"it sent more than the world could take"};
    changed_.notify_one();
  }
  arrivals_.push_back(std::move(what));
  any_arrivals_ = true;
  if (!std::exchange(asleep_, false))
    return;
  lock.unlock();
  wake_();
}

/// The first cause is the one reported.
void caf_node_connection::break_with(broken why) {
  std::unique_lock lock{mutex_};
  const auto connection = connection_;
  lock.unlock();
  hang_up(connection, std::move(why));
}

} // namespace regroup::remote
