#pragma once

// Every spelling that differs between CAF 0.17 and CAF 1. Nothing else in regroup may depend on
// one.

#include <caf/actor_addr.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/config.hpp>
#include <caf/error.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

// CAF_VERSION cannot be compared: in 1.1.0 it is an octal number, and lower than 0.17's.
#if defined(CAF_VERSION_MAJOR) && CAF_VERSION_MAJOR >= 1

#include <caf/anon_mail.hpp>
#include <caf/init_global_meta_objects.hpp>

// These stand outside any namespace. Between the first and the last of them are the types that
// travel in messages within this process. regroup's libraries take the type ids from 3000 to 3199.
#define REGROUP_BEGIN_MESSAGES(block, first) CAF_BEGIN_TYPE_ID_BLOCK(block, 3000 + (first))
#define REGROUP_MESSAGE(block, type)                                                               \
  CAF_ALLOW_UNSAFE_MESSAGE_TYPE(type) CAF_ADD_TYPE_ID(block, (type))
#define REGROUP_HANDLE(block, type) CAF_ADD_TYPE_ID(block, (type))
#define REGROUP_ERROR_CODE(block, type) REGROUP_MESSAGE(block, type) CAF_ERROR_CODE_ENUM(type)
#define REGROUP_END_MESSAGES(block) CAF_END_TYPE_ID_BLOCK(block)

/// Use this in one source file. CAF's table of types may change only while no actor system runs, so
/// this happens before `main`.
#define REGROUP_REGISTER_MESSAGES(block)                                                           \
  [[maybe_unused]] static const bool block##_registered =                                          \
      (caf::core::init_global_meta_objects(),                                                      \
       caf::init_global_meta_objects<caf::id_block::block>(), true);

namespace regroup::compat {

template <class Request, class Reply>
using signature = caf::result<Reply>(Request);

/// A message that gets no reply.
template <class Message>
using notice = caf::result<void>(Message);

/// What CAF passes to an actor's `resume` and `enqueue`, and what the latter returns.
using executor = caf::scheduler;
using enqueued = bool;

inline void limit_scheduler(caf::actor_system_config& settings, std::int64_t threads) {
  settings.set("caf.scheduler.max-threads", threads);
}

inline std::string version() {
  return std::to_string(CAF_VERSION_MAJOR) + '.' + std::to_string(CAF_VERSION_MINOR) + '.' +
         std::to_string(CAF_VERSION_PATCH);
}

template <class Code, class Context>
caf::error make_error(Code code, Context context) {
  return {code, caf::make_message(std::move(context))};
}

/// Sends with no sender. Safe from any thread.
template <class Handle, class Message>
void post(const Handle& receiver, Message message) {
  caf::anon_mail(std::move(message)).send(receiver);
}

/// The reply comes as an ordinary message.
template <class Self, class Handle, class Request>
void send(const Self& self, const Handle& receiver, Request message) {
  self->mail(std::move(message)).send(receiver);
}

/// Sends a request with no timeout of CAF's own. Continue with `.then`.
template <class Self, class Handle, class Request>
auto request(Self* self, const Handle& receiver, Request message) {
  return self->mail(std::move(message)).request(receiver, caf::infinite);
}

/// Leaves the reply to the current message to `receiver`.
template <class Self, class Handle, class Request>
void pass_on(Self* self, const Handle& receiver, Request message) {
  std::ignore = self->mail(std::move(message)).delegate(receiver);
}

/// Keeps `self` alive until the message has been delivered.
template <class Self, class Message>
void post_after(Self* self, std::chrono::nanoseconds delay, Message message) {
  caf::anon_mail(std::move(message)).delay(delay).send(caf::actor_cast<caf::actor>(self));
}

/// Calls `(self->*on_down)(address, reason)` when `other` ends. An actor has one such member.
template <class Self, class Handle, class Member>
void monitor(Self* self, const Handle& other, Member on_down) {
  self->monitor(other, [self, on_down, ended = other.address()](const caf::error& reason) {
    (self->*on_down)(ended, reason);
  });
}

/// A behavior that also takes the errors which answer `send`.
template <class Self, class OnReply, class OnError>
caf::behavior with_errors(Self* /*self*/, OnReply on_reply, OnError on_error) {
  return {std::move(on_reply), std::move(on_error)};
}

/// Sends a request under an id that the caller chooses, from 1. Safe from any thread.
inline void enqueue_request(caf::abstract_actor& receiver, const caf::actor& sender,
                            std::uint64_t id, caf::message request) {
  receiver.enqueue(caf::make_mailbox_element(caf::actor_cast<caf::strong_actor_ptr>(sender),
                                             caf::make_message_id(id), std::move(request)),
                   nullptr);
}

inline caf::message take_content(caf::mailbox_element& element) {
  return std::move(element.payload);
}

template <class Config>
void tune_scheduler(Config& settings, std::int64_t longest_run) {
  settings.set("caf.scheduler.policy", "stealing");
  settings.set("caf.scheduler.max-throughput", longest_run);
  settings.set("caf.work-stealing.moderate-poll-attempts", 0);
}

/// An option that keeps whatever it is given, and has no environment variable.
inline void add_option(caf::actor_system_config& to, const std::string& category,
                       const std::string& name, const std::string& help, bool is_flag) {
  constexpr auto keep = [](void*, caf::config_value&) { return caf::error{}; };
  static const caf::config_option::meta_state flag{keep, nullptr, "bool"};
  static const caf::config_option::meta_state value{keep, nullptr, "value"};
  to.custom_options().add({category, name + ",,", help, is_flag ? &flag : &value});
}

/// Describes an error that CAF's config parser has returned.
inline std::string describe(const caf::error& problem) {
  return std::string{problem.what()};
}

} // namespace regroup::compat

#else

#include <caf/make_message.hpp>
#include <caf/replies_to.hpp>

// The same for CAF 0.17.

#define REGROUP_BEGIN_MESSAGES(block, first)
#define REGROUP_MESSAGE(block, type) CAF_ALLOW_UNSAFE_MESSAGE_TYPE(type)
#define REGROUP_HANDLE(block, type)
#define REGROUP_ERROR_CODE(block, type)
#define REGROUP_END_MESSAGES(block)
#define REGROUP_REGISTER_MESSAGES(block)

namespace regroup::compat {

template <class Request, class Reply>
using signature = caf::replies_to<Request>::template with<Reply>;

template <class Message>
using notice = caf::reacts_to<Message>;

using executor = caf::execution_unit;
using enqueued = void;

inline void limit_scheduler(caf::actor_system_config& settings, std::int64_t threads) {
  settings.set("scheduler.max-threads", threads);
}

inline std::string version() {
  return std::to_string(CAF_MAJOR_VERSION) + '.' + std::to_string(CAF_MINOR_VERSION) + '.' +
         std::to_string(CAF_PATCH_VERSION);
}

template <class Code, class Context>
caf::error make_error(Code code, Context context) {
  return {static_cast<std::uint8_t>(code), caf::atom("regroup"),
          caf::make_message(std::move(context))};
}

template <class Handle, class Message>
void post(const Handle& receiver, Message message) {
  caf::anon_send(receiver, std::move(message));
}

template <class Self, class Handle, class Request>
void send(const Self& self, const Handle& receiver, Request message) {
  self->send(receiver, std::move(message));
}

template <class Self, class Handle, class Request>
auto request(Self* self, const Handle& receiver, Request message) {
  return self->request(receiver, caf::infinite, std::move(message));
}

template <class Self, class Handle, class Request>
void pass_on(Self* self, const Handle& receiver, Request message) {
  self->delegate(receiver, std::move(message));
}

/// `self->delayed_anon_send` names `self` as the sender, which then never frees a broker that has
/// ended, since its mailbox stays open.
template <class Self, class Message>
void post_after(Self* self, std::chrono::nanoseconds delay, Message message) {
  auto& clock = self->system().clock();
  clock.schedule_message(
      clock.now() + delay, caf::strong_actor_ptr{self->ctrl()},
      caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(message)));
}

template <class Self, class Handle, class Member>
void monitor(Self* self, const Handle& other, Member on_down) {
  self->set_down_handler(
      [self, on_down](caf::down_msg& down) { (self->*on_down)(down.source, down.reason); });
  self->monitor(other);
}

template <class Self, class OnReply, class OnError>
caf::behavior with_errors(Self* self, OnReply on_reply, OnError on_error) {
  self->set_error_handler(std::move(on_error));
  return {std::move(on_reply)};
}

inline void enqueue_request(caf::abstract_actor& receiver, const caf::actor& sender,
                            std::uint64_t id, caf::message request) {
  receiver.enqueue(caf::actor_cast<caf::strong_actor_ptr>(sender), caf::make_message_id(id),
                   std::move(request), nullptr);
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

/// With a type of its own, an option would drop a value of another in silence.
inline void add_option(caf::actor_system_config& to, const std::string& category,
                       const std::string& name, const std::string& help, bool is_flag) {
  struct opened : caf::actor_system_config {
    using actor_system_config::custom_options_;
  };
  constexpr auto any = [](const caf::config_value&) { return caf::error{}; };
  constexpr auto keep = [](void*, caf::string_view text) -> caf::expected<caf::config_value> {
    return caf::config_value{std::string{text.begin(), text.end()}};
  };
  static const caf::config_option::meta_state flag{any, nullptr, nullptr, keep, "boolean"};
  static const caf::config_option::meta_state value{any, nullptr, nullptr, keep, "value"};
  (to.*&opened::custom_options_)
      .add(caf::config_option{category, name, help, is_flag ? &flag : &value});
}

inline std::string describe(const caf::error& problem) {
  return "invalid syntax at " + to_string(problem.context());
}

} // namespace regroup::compat

#endif
