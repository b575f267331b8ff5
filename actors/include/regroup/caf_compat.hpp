#pragma once

// Every spelling that differs between versions of CAF. Nothing else in regroup may depend on one.

#include <caf/actor_addr.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/config.hpp>
#include <caf/error.hpp>
#include <caf/make_message.hpp>
#include <caf/replies_to.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

// CAF_VERSION cannot be compared: in 1.1.0 it is an octal number, and lower than 0.17's.
#if defined(CAF_VERSION_MAJOR) && CAF_VERSION_MAJOR >= 1
#error "regroup supports CAF 0.17"
#endif

/// Lets a type travel in messages within this process. For use outside any namespace.
#define REGROUP_LOCAL_MESSAGE(type) CAF_ALLOW_UNSAFE_MESSAGE_TYPE(type)

namespace regroup::compat {

template <class Request, class Reply>
using signature = caf::replies_to<Request>::template with<Reply>;

/// A message that gets no reply.
template <class Message>
using notice = caf::reacts_to<Message>;

template <class Context>
caf::error make_error(std::uint8_t code, Context context) {
  return {code, caf::atom("regroup"), caf::make_message(std::move(context))};
}

/// The context of an error that `make_error` made, or null.
template <class Context>
const Context* error_context(const caf::error& error) {
  const bool ours = error && error.category() == caf::atom("regroup") &&
                    error.context().match_elements<Context>();
  return ours ? &error.context().get_as<Context>(0) : nullptr;
}

/// Sends with no sender. Safe from any thread.
template <class Handle, class Message>
void post(const Handle& receiver, Message message) {
  caf::anon_send(receiver, std::move(message));
}

/// Leaves the reply to the current message to `receiver`.
template <class Self, class Handle, class Request>
void pass_on(Self* self, const Handle& receiver, Request message) {
  self->delegate(receiver, std::move(message));
}

/// Keeps `self` alive until the message has been delivered.
template <class Self, class Message>
void post_after(Self* self, std::chrono::nanoseconds delay, Message message) {
  self->delayed_anon_send(self, std::chrono::ceil<std::chrono::microseconds>(delay),
                          std::move(message));
}

/// Sends a request with no timeout of CAF's own. Continue with `.then`.
template <class Self, class Handle, class Request>
auto request(Self* self, const Handle& receiver, Request message) {
  return self->request(receiver, caf::infinite, std::move(message));
}

/// Sends a request under an id that the caller chooses, from 1. Safe from any thread.
inline void enqueue_request(caf::abstract_actor& receiver, const caf::actor& sender,
                            std::uint64_t id, caf::message request) {
  receiver.enqueue(caf::actor_cast<caf::strong_actor_ptr>(sender), caf::make_message_id(id),
                   std::move(request), nullptr);
}

/// The id of the request that this answers, if it is a reply.
inline std::optional<std::uint64_t> reply_id(const caf::mailbox_element& element) {
  return element.mid.is_response() ? std::optional{element.mid.request_id().integer_value()}
                                   : std::nullopt;
}

inline caf::message take_content(caf::mailbox_element& element) {
  return element.move_content_to_message();
}

template <class Config>
void tune_scheduler(Config& settings, std::int64_t longest_run) {
  settings.set("scheduler.policy", caf::atom("stealing"));
  settings.set("scheduler.max-throughput", longest_run);
  settings.set("work-stealing.moderate-poll-attempts", 0);
}

/// Calls `handler` with the address and exit reason of each actor that `self` monitors.
template <class Self, class F>
void on_down(Self* self, F handler) {
  self->set_down_handler(
      [handler = std::move(handler)](caf::down_msg& down) { handler(down.source, down.reason); });
}

} // namespace regroup::compat
