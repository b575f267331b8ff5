#include <regroup/client.hpp>
#include <regroup/error.hpp>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>

#include <functional>

namespace regroup {
namespace {

/// A request to be sent from inside the relay.
struct errand {
  std::function<void(caf::event_based_actor*)> run;
};

} // namespace
} // namespace regroup

REGROUP_LOCAL_MESSAGE(regroup::errand)

namespace regroup {
namespace {

/// Stands in for a client's threads. Open requests keep it alive, and nothing else but the client.
class relay final : public caf::event_based_actor {
public:
  using event_based_actor::event_based_actor;

  const char* name() const override { return "regroup.client"; }

  caf::behavior make_behavior() override {
    return {[this](const errand& next) { next.run(this); }};
  }
};

/// Answers even if the relay is destroyed first, as when its actor system is torn down.
template <class T>
class answer {
public:
  answer() = default;
  answer(const answer&) = delete;
  answer& operator=(const answer&) = delete;
  ~answer() {
    if (!given_)
      give(failure{errc::world_stopped, no_rank, "the actor system ended", effect::outputs_lost});
  }

  void give(result<T> reply) {
    given_ = true;
    promise_.set_value(std::move(reply));
  }

  pending<T> handle() { return pending<T>{promise_.get_future().share()}; }

private:
  std::promise<result<T>> promise_;
  bool given_ = false;
};

template <class Reply, class Handle, class Request>
pending<Reply> send_through(const caf::actor& via, const Handle& receiver, Request request) {
  const auto reply = std::make_shared<answer<Reply>>();
  auto handle = reply->handle();
  auto run = [receiver, reply, request = std::move(request)](caf::event_based_actor* self) mutable {
    compat::request(self, receiver, std::move(request))
        .then([reply](Reply& value) { reply->give(std::move(value)); },
              [reply](const caf::error& error) { reply->give(failure_of(error)); });
  };
  compat::post(via, errand{std::move(run)});
  return handle;
}

} // namespace

client::client(world_actor world) : world_{std::move(world)} {
  if (!world_)
    throw std::invalid_argument{"a client needs a world, and was given an empty handle"};
  relay_ = world_.home_system().spawn<relay>();
}

template <class Request>
pending<typename Request::reply> client::submit(Request request) const {
  return send_through<typename Request::reply>(relay_, world_, std::move(request));
}

template <class Request>
pending<device_status> client::submit(const device_actor& device, Request request) const {
  return send_through<device_status>(relay_, device, std::move(request));
}

// Instantiated here, so that callers do not compile CAF's request machinery.
template pending<any_buffer> client::submit(allocate) const;
template pending<done> client::submit(upload) const;
template pending<host_data> client::submit(download) const;
template pending<done> client::submit(all_reduce) const;
template pending<done> client::submit(await_ready) const;
template pending<world_status> client::submit(status) const;
template pending<device_actor> client::submit(get_device) const;
template pending<done> client::submit(shutdown) const;
template pending<device_status> client::submit(const device_actor&, rebuild_context) const;
template pending<device_status> client::submit(const device_actor&, revive) const;
template pending<device_status> client::submit(const device_actor&, watch) const;
template pending<device_status> client::submit(const device_actor&, unwatch) const;
template pending<device_status> client::submit(const device_actor&, status) const;

} // namespace regroup
