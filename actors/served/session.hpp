#pragma once

#include "actors/served/channel.hpp"
#include "actors/served/grants.hpp"
#include "actors/served/lent_memory.hpp"
#include "actors/served/requests.hpp"

#include <caf/actor.hpp>

namespace regroup::served {

/// What the sessions of one server share.
struct served_world {
  caf::actor world;
  world_terms terms;
  /// Any thread may call this, unless it is within a session.
  std::function<std::vector<client_status>()> list_clients;
};

/// Owns what one client has open and holds. It passes requests on from the server's thread, and
/// sends each reply from the thread of whoever gives it. Open requests keep it alive.
class session : public std::enable_shared_from_this<session> {
public:
  /// A client on the server's machine has `memory`.
  session(served_world served, client_status who, std::shared_ptr<channel> link,
          std::unique_ptr<lent_memory> memory);

  // The server's thread makes these calls.

  /// Welcomes the client.
  void start();
  /// Throws `bad_frame`.
  void take(const frame& next);
  /// Passes on the requests that have been taken. Together they wake the world once, and their
  /// replies share writes.
  void pass_on();
  /// Lets go of all but the memory that the client has mapped.
  void disconnect();
  /// Tells the client of arenas that are gone, or lets go of the memory once the client has.
  /// Returns whether that must be done again.
  bool tend();

  /// Any thread may call this.
  client_status describe() const;

private:
  struct arrived_request {
    caf::actor receiver;
    std::uint64_t id;
    caf::message request;
  };

  struct open_request {
    served::cost cost;
    std::uint64_t chain = 0;
    rank_id wanted_device = no_rank;
  };

  struct open_chain {
    regroup::chain chain = chain::create();
    std::size_t requests = 0;
    /// This is a failure that the world has not seen. It must not reach the requests before it,
    /// which may still be in the world's mailbox.
    std::optional<failure> broken_by{};
  };

  void read_request(const frame& next);
  chain chain_for(const envelope& about);
  void take_notice(frame_reader& from);
  void answer(std::uint64_t id, const caf::message& message);
  any_reply special_reply(const caf::message& message, rank_id wanted_device);
  void leave_chain(std::uint64_t id, const failure* problem);
  void send_reply(std::uint64_t id, const any_reply& reply);

  served_world served_;
  std::shared_ptr<channel> link_;
  grants handles_;
  /// The return address of requests, and the listener for events.
  caf::actor sender_;
  std::uint64_t last_id_ = 0;
  std::vector<arrived_request> arrived_;

  mutable std::mutex mutex_;
  client_status who_;
  std::unique_ptr<lent_memory> memory_;
  allowance allowance_{served_.terms};
  std::unordered_map<std::uint64_t, open_request> open_;
  /// A chain that has broken stays until the client knows that, and has released it.
  std::unordered_map<std::uint64_t, open_chain> chains_;
  std::map<rank_id, caf::actor> devices_;
};

} // namespace regroup::served
