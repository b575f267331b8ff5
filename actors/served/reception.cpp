#include "actors/served/reception.hpp"

#include "actors/served/session.hpp"
#include "actors/supervision.hpp"
#include "runtime/base/limits.hpp"

namespace regroup::served {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_clients = 256;
/// Connections that have not said `hello`. One more takes the place of the oldest.
constexpr std::size_t most_newcomers = 128;

/// Owns a server's sessions, those of clients that have gone but still hold memory included. Any
/// thread may use it.
class roster {
public:
  std::vector<std::shared_ptr<session>> all() const {
    const std::scoped_lock lock{mutex_};
    return sessions_;
  }

  void add(std::shared_ptr<session> next) {
    const std::scoped_lock lock{mutex_};
    sessions_.push_back(std::move(next));
  }

  void remove(const std::shared_ptr<session>& over) {
    const std::scoped_lock lock{mutex_};
    std::erase(sessions_, over);
  }

  std::vector<client_status> describe() const {
    std::vector<client_status> clients;
    std::ranges::transform(all(), std::back_inserter(clients), &session::describe);
    return clients;
  }

private:
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<session>> sessions_;
};

/// Owns a server's connections.
class reception final : public caf::io::broker {
public:
  reception(caf::actor_config& cfg, remote::network& net, std::vector<runtime::unique_fd> listening,
            served_world served, runtime::log_writer& log)
      : broker{cfg}, network_{net}, listening_{std::move(listening)}, served_{std::move(served)},
        log_{log} {
    served_.list_clients = [known = std::weak_ptr{sessions_}] {
      const auto alive = known.lock();
      return alive ? alive->describe() : std::vector<client_status>{};
    };
  }

  const char* name() const override { return "regroup.reception"; }

  caf::behavior make_behavior() override {
    for (auto& socket : std::exchange(listening_, {}))
      network_.accept_for(this, std::move(socket));
    served_.world->attach_functor([self = address()](const caf::error&) {
      actors::notify<caf::actor>(self, actors::wake_up{});
    });
    return compat::tolerant(
        this, [](const caf::error&) {},
        [this](const caf::io::new_data_msg& news) { receive(news); },
        [this](const caf::io::data_transferred_msg& news) {
          if (const auto known = peers_.find(news.handle); known != peers_.end())
            known->second.link->note_written(news);
        },
        [this](const caf::io::new_connection_msg& news) { accept(news.handle); },
        [this](const caf::io::connection_closed_msg& news) { let_go(news.handle); },
        [this](actors::check_deadlines) { tend(); }, [this](actors::wake_up) { wind_down(); });
  }

  void on_exit() override {
    while (!peers_.empty())
      let_go(peers_.begin()->first);
    sessions_.reset();
    served_.world = nullptr;
  }

private:
  struct peer {
    client_status who;
    std::shared_ptr<channel> link;
    std::unique_ptr<lent_memory> memory;
    /// This is null until the peer has said `hello`, and for good if it has been refused.
    std::shared_ptr<session> admitted{};
    bool refused = false;
  };

  static std::string describe(const client_status& who) {
    return fmt::format("client {} ({})", who.id,
                       who.address.empty() ? fmt::format("process {}", who.pid) : who.address);
  }

  void accept(caf::io::connection_handle connection) try {
    const auto socket = static_cast<int>(connection.id());
    const auto from = runtime::peer_of(socket);
    auto memory = from.host.empty() ? std::make_unique<lent_memory>(socket) : nullptr;
    const client_status who{++last_id_, memory ? "" : to_string(from), memory ? memory->pid() : 0};
    const auto link = std::make_shared<channel>(*this, connection, memory != nullptr);
    peers_.emplace(connection, peer{who, link, std::move(memory)});
    link->send(hello(), true);
    if (closing_by_ != runtime::never)
      link->finish();
    auto newcomers =
        peers_ | std::views::filter([](const auto& each) { return !each.second.admitted; });
    if (std::cmp_greater(std::ranges::distance(newcomers), most_newcomers))
      let_go(std::ranges::min_element(newcomers, {}, [](const auto& each) {
               return each.second.who.id;
             })->first);
  } catch (const std::system_error& error) {
    log_.write(log_level::warning, no_rank, "a client is refused: " + runtime::explain(error));
    close(connection);
  }

  void receive(const caf::io::new_data_msg& news) {
    const auto known = peers_.find(news.handle);
    if (known == peers_.end())
      return;
    auto& from = known->second;
    try {
      from.link->receive(news, [&](const frame& next) {
        if (from.admitted)
          from.admitted->take(next);
        else if (!from.refused)
          greet(from, next);
      });
      if (from.admitted)
        from.admitted->pass_on();
    } catch (const std::exception& problem) {
      log_.write(log_level::warning, no_rank,
                 fmt::format("{} is dropped: {}", describe(from.who), problem.what()));
      let_go(news.handle);
    }
    tend_within(slowest_pause);
    network_.stay_awake();
  }

  void greet(peer& from, const frame& first) {
    auto problem = check_hello(first, "client");
    if (!problem && sessions_->all().size() == most_clients) {
      problem = fmt::format("the server has {} clients, which is the limit", most_clients);
      grants none;
      from.link->send(write_reply(0, failure{errc::overloaded, no_rank, *problem}, none));
    }
    if (problem) {
      log_.write(log_level::warning, no_rank, describe(from.who) + " is refused: " + *problem);
      from.refused = true;
      from.link->finish();
      return;
    }
    log_.write(log_level::info, no_rank, describe(from.who) + " has connected");
    from.admitted = std::make_shared<session>(served_, from.who, from.link, std::move(from.memory));
    sessions_->add(from.admitted);
    from.admitted->start();
  }

  /// `connection` is a copy, since it may be a key of `peers_`.
  void let_go(caf::io::connection_handle connection) {
    const auto gone = peers_.extract(connection);
    if (!gone)
      return;
    const auto& over = gone.mapped();
    over.link->close();
    close(connection);
    if (over.admitted) {
      log_.write(log_level::info, no_rank, describe(over.who) + " has gone");
      over.admitted->disconnect();
      pause_ = 1ms;
    }
    if (closing_by_ == runtime::never || peers_.empty())
      tend_within({});
  }

  /// The world has ended. Its last replies are sent, if their clients read them soon.
  void wind_down() {
    closing_by_ = std::chrono::steady_clock::now() + 1s;
    for (const auto& [connection, each] : peers_)
      each.link->finish();
    tend_within({});
  }

  void tend_within(duration pause) {
    timer_.ring_by(this, std::chrono::steady_clock::now() + pause);
  }

  /// Neither a process's end nor an arena's raises an event here, so they are looked for.
  void tend() {
    const bool closing = closing_by_ != runtime::never;
    if (closing && (peers_.empty() || std::chrono::steady_clock::now() > closing_by_)) {
      quit();
      return;
    }
    bool again = closing;
    for (const auto& each : sessions_->all()) {
      if (each->tend())
        again = true;
      else if (!each->describe().connected)
        sessions_->remove(each);
    }
    pause_ = std::min(2 * pause_, slowest_pause);
    if (again)
      tend_within(pause_);
  }

  static constexpr duration slowest_pause = 100ms;

  remote::network& network_;
  std::vector<runtime::unique_fd> listening_;
  served_world served_;
  runtime::log_writer& log_;
  std::map<caf::io::connection_handle, peer> peers_;
  std::shared_ptr<roster> sessions_ = std::make_shared<roster>();
  std::uint64_t last_id_ = 0;
  actors::deadline_timer timer_;
  duration pause_ = slowest_pause;
  time_point closing_by_ = runtime::never;
};

} // namespace

caf::actor spawn_reception(remote::network& net, std::vector<runtime::unique_fd> listening,
                           const caf::actor& world, const world_terms& terms,
                           runtime::log_writer& log) {
  return remote::network::spawn<reception>(net.system(), net, std::move(listening),
                                           served_world{world, terms, {}}, log);
}

} // namespace regroup::served
