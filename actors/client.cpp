#include "runtime/base/numbers.hpp"

#include <regroup/client.hpp>
#include <regroup/error.hpp>

#include <caf/actor_companion.hpp>
#include <caf/actor_system.hpp>

#include <functional>
#include <mutex>
#include <unordered_map>

namespace regroup {
namespace {

/// Makes a timeout count the time in the world's mailbox too.
void start_clock(options& how) {
  if (how.timeout)
    how.deadline = std::min(how.deadline.value_or(runtime::never),
                            runtime::later(std::chrono::steady_clock::now(), *how.timeout));
}

} // namespace

/// The requests that a client has open. An ordinary actor would not do as their sender: CAF keeps
/// an actor's open requests in a list, and searches it for each reply.
class client::open_requests {
public:
  using handler = std::function<void(const caf::message&)>;

  std::uint64_t add(handler on_reply) {
    const std::scoped_lock lock{mutex_};
    handlers_.emplace(++last_id_, std::move(on_reply));
    return last_id_;
  }

  /// Runs on the thread of whoever replies.
  void answer(std::uint64_t id, const caf::message& reply) {
    std::unique_lock lock{mutex_};
    const auto found = handlers_.extract(id);
    lock.unlock();
    if (found)
      found.mapped()(reply);
  }

private:
  std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  std::unordered_map<std::uint64_t, handler> handlers_;
};

client::client(world_actor world)
    : world_{std::move(world)}, open_{std::make_shared<open_requests>()} {
  if (!world_)
    throw std::invalid_argument{"a client needs a world, and was given an empty handle"};
  sender_ = world_.home_system().spawn<caf::actor_companion>();
  caf::actor_cast<caf::actor_companion*>(sender_)->on_enqueue(
      [open = open_](caf::mailbox_element_ptr reply) {
        open->answer(reply->mid.request_id().integer_value(), compat::take_content(*reply));
      });
}

template <class Reply>
pending<Reply> client::send(caf::abstract_actor* receiver, caf::message request) const {
  const auto promise = std::make_shared<std::promise<result<Reply>>>();
  pending<Reply> handle{promise->get_future().share()};
  if (receiver == nullptr) {
    promise->set_value(failure{errc::invalid_argument, no_rank, "the actor is an empty handle"});
    return handle;
  }
  const auto id = open_->add([promise](const caf::message& reply) {
    if (reply.match_elements<Reply>())
      promise->set_value(reply.get_as<Reply>(0));
    else if (reply.match_elements<caf::error>())
      promise->set_value(failure_of(reply.get_as<caf::error>(0)));
    else
      promise->set_value(failure_of(caf::sec::unexpected_response));
  });
  compat::enqueue_request(*receiver, sender_, id, std::move(request));
  return handle;
}

template <class Request>
pending<typename Request::reply> client::submit(Request request) const {
  if constexpr (requires { request.options; })
    start_clock(request.options);
  return send<typename Request::reply>(caf::actor_cast<caf::abstract_actor*>(world_),
                                       caf::make_message(std::move(request)));
}

template <class Request>
pending<device_status> client::submit(const device_actor& device, Request request) const {
  return send<device_status>(device ? caf::actor_cast<caf::abstract_actor*>(device) : nullptr,
                             caf::make_message(std::move(request)));
}

// Instantiated here, so that callers do not compile CAF's request machinery.
template pending<allocate::reply> client::submit(allocate) const;
template pending<allocate_host::reply> client::submit(allocate_host) const;
template pending<copy::reply> client::submit(copy) const;
template pending<await_buffer::reply> client::submit(await_buffer) const;
template pending<upload::reply> client::submit(upload) const;
template pending<download::reply> client::submit(download) const;
template pending<lease::reply> client::submit(lease) const;
template pending<borrow::reply> client::submit(borrow) const;
template pending<all_reduce::reply> client::submit(all_reduce) const;
template pending<reduce::reply> client::submit(reduce) const;
template pending<reduce_scatter::reply> client::submit(reduce_scatter) const;
template pending<broadcast::reply> client::submit(broadcast) const;
template pending<all_gather::reply> client::submit(all_gather) const;
template pending<gather::reply> client::submit(gather) const;
template pending<scatter::reply> client::submit(scatter) const;
template pending<all_to_all::reply> client::submit(all_to_all) const;
template pending<all_to_all_v::reply> client::submit(all_to_all_v) const;
template pending<send_recv::reply> client::submit(send_recv) const;
template pending<group::reply> client::submit(group) const;
template pending<join::reply> client::submit(join) const;
template pending<load_module::reply> client::submit(load_module) const;
template pending<compile_module::reply> client::submit(compile_module) const;
template pending<load_library::reply> client::submit(load_library) const;
template pending<launch::reply> client::submit(launch) const;
template pending<task::reply> client::submit(task) const;
template pending<fill::reply> client::submit(fill) const;
template pending<cast::reply> client::submit(cast) const;
template pending<scale::reply> client::submit(scale) const;
template pending<axpy::reply> client::submit(axpy) const;
template pending<run_sequence::reply> client::submit(run_sequence) const;
template pending<create_team::reply> client::submit(create_team) const;
template pending<destroy_team::reply> client::submit(destroy_team) const;
template pending<create_barrier::reply> client::submit(create_barrier) const;
template pending<wait_at_barrier::reply> client::submit(wait_at_barrier) const;
template pending<destroy_barrier::reply> client::submit(destroy_barrier) const;
template pending<cancel::reply> client::submit(cancel) const;
template pending<capabilities::reply> client::submit(capabilities) const;
template pending<await_ready::reply> client::submit(await_ready) const;
template pending<status::reply> client::submit(status) const;
template pending<health::reply> client::submit(health) const;
template pending<metrics::reply> client::submit(metrics) const;
template pending<subscribe::reply> client::submit(subscribe) const;
template pending<unsubscribe::reply> client::submit(unsubscribe) const;
template pending<dump_flight::reply> client::submit(dump_flight) const;
template pending<get_device::reply> client::submit(get_device) const;
template pending<shutdown::reply> client::submit(shutdown) const;
template pending<device_status> client::submit(const device_actor&, rebuild_context) const;
template pending<device_status> client::submit(const device_actor&, revive) const;
template pending<device_status> client::submit(const device_actor&, watch) const;
template pending<device_status> client::submit(const device_actor&, unwatch) const;
template pending<device_status> client::submit(const device_actor&, status) const;

} // namespace regroup
