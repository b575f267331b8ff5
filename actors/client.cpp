#include "actors/messages.hpp"
#include "runtime/base/numbers.hpp"

#include <regroup/client.hpp>
#include <regroup/error.hpp>

#include <caf/actor_companion.hpp>
#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>

#include <unordered_map>

namespace regroup {
namespace {

/// Makes a timeout count the time in the world's mailbox too.
void start_clock(options& how) {
  if (how.timeout)
    how.deadline = std::min(how.deadline.value_or(runtime::never),
                            runtime::later(std::chrono::steady_clock::now(), *how.timeout));
}

/// Runs a client's callbacks, which would otherwise hold up the world that delivers the reply.
class callback_runner final : public caf::event_based_actor {
public:
  explicit callback_runner(caf::actor_config& cfg) : event_based_actor{cfg} {}

  const char* name() const override { return "regroup.callbacks"; }

  caf::behavior make_behavior() override {
    return {[](const actors::run_callbacks& due) { run(due.callbacks); }};
  }

private:
  /// An exception would end this actor, and later callbacks would be lost in silence.
  // NOLINTNEXTLINE(bugprone-exception-escape)
  static void run(const detail::callback_list::callbacks& all) noexcept {
    for (const auto& callback : all)
      callback();
  }
};

/// Owns the library's side of one `pending`.
struct open_reply : detail::callback_list {
  virtual ~open_reply() = default;
  virtual void fulfil(const caf::message& reply) = 0;
};

template <class Reply>
struct open_reply_of final : open_reply {
  void fulfil(const caf::message& reply) override {
    if (reply.match_elements<Reply>())
      promise.set_value(reply.get_as<Reply>(0));
    else if (reply.match_elements<caf::error>())
      promise.set_value(failure_of(reply.get_as<caf::error>(0)));
    else
      promise.set_value(failure_of(caf::sec::unexpected_response));
  }

  std::promise<result<Reply>> promise;
};

/// Owns the replies that a client waits for. An ordinary actor would not do as their receiver: CAF
/// keeps an actor's open requests in a list, and searches it for each reply.
class open_replies {
public:
  explicit open_replies(caf::actor runner) : runner_{std::move(runner)} {}

  std::uint64_t add(std::shared_ptr<open_reply> reply) {
    const std::scoped_lock lock{mutex_};
    open_.emplace(++last_id_, std::move(reply));
    return last_id_;
  }

  /// This runs on the thread of whoever replies.
  void answer(std::uint64_t id, const caf::message& reply) {
    std::unique_lock lock{mutex_};
    const auto found = open_.extract(id);
    lock.unlock();
    if (!found)
      return;
    found.mapped()->fulfil(reply);
    if (auto due = found.mapped()->close(); !due.empty())
      compat::post(runner_, actors::run_callbacks{std::move(due)});
  }

private:
  caf::actor runner_;
  std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<open_reply>> open_;
};

} // namespace

/// Owns what the copies of a client share.
class basic_client::state {
public:
  explicit state(const caf::actor& world)
      : world_{world},
        open_{std::make_shared<open_replies>(world.home_system().spawn<callback_runner>())},
        sender_{world.home_system().spawn<caf::actor_companion>()} {
    caf::actor_cast<caf::actor_companion*>(sender_)->on_enqueue(
        [open = open_](caf::mailbox_element_ptr reply) {
          open->answer(reply->mid.request_id().integer_value(), compat::take_content(*reply));
        });
  }

  template <class Reply>
  pending<Reply> ask(const caf::actor& receiver, caf::message request) const {
    auto reply = std::make_shared<open_reply_of<Reply>>();
    pending<Reply> handle{reply->promise.get_future().share(), reply};
    if (!receiver)
      reply->promise.set_value(
          failure{errc::invalid_argument, no_rank, "the actor is an empty handle"});
    else if (receiver.node() != receiver.home_system().node())
      reply->promise.set_value(failure_of(caf::sec::unexpected_message));
    else
      compat::enqueue_request(*caf::actor_cast<caf::abstract_actor*>(receiver), sender_,
                              open_->add(std::move(reply)), std::move(request));
    return handle;
  }

  template <class... Requests>
  void send(detail::type_list<Requests...> /*all*/, std::size_t number, void* request,
            void* reply) const {
    static constexpr std::array senders{&state::send_as<Requests>...};
    if (number >= senders.size())
      throw std::invalid_argument{"the request is of a later release than the library"};
    (this->*senders[number])(request, reply);
  }

private:
  template <class Request>
  void send_as(void* untyped_request, void* untyped_reply) const {
    using reply = Request::reply;
    auto& request = *static_cast<Request*>(untyped_request);
    if constexpr (requires { request.options; })
      start_clock(request.options);
    static_cast<std::optional<pending<reply>>*>(untyped_reply)
        ->emplace(ask<reply>(world_, caf::make_message(std::move(request))));
  }

  caf::actor world_;
  std::shared_ptr<open_replies> open_;
  /// This is the return address of requests, each of which keeps it alive.
  caf::actor sender_;
};

void basic_client::send(std::size_t number, void* request, void* reply) const {
  state_->send(detail::world_requests{}, number, request, reply);
}

void client::connect(const caf::actor& world) {
  if (!world)
    throw std::invalid_argument{"a client needs a world, and was given an empty handle"};
  state_ = std::make_shared<const state>(world);
}

pending<device_status> client::ask_device(const caf::actor& device, caf::message request) const {
  return state_->ask<device_status>(device, std::move(request));
}

} // namespace regroup
