#pragma once

// What differs between CAF 0.17 and CAF 1 in their I/O and OpenSSL modules, and for messages of
// several parts. It is apart from caf_compat.hpp so that clients need no header of those modules.

#include <regroup/caf_compat.hpp>

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>

#include <span>

#if defined(CAF_VERSION_MAJOR) && CAF_VERSION_MAJOR >= 1

/// Use this in one source file, like `REGROUP_REGISTER_MESSAGES`.
#define REGROUP_REGISTER_NETWORK()                                                                 \
  [[maybe_unused]] static const bool network_registered =                                          \
      (caf::core::init_global_meta_objects(), caf::io::middleman::init_global_meta_objects(),      \
       caf::openssl::manager::init_global_meta_objects(), true);

namespace regroup::compat {

using io_buffer = caf::byte_buffer;

inline caf::binary_serializer serializer_into(io_buffer& bytes) {
  return caf::binary_serializer{bytes};
}

inline caf::binary_deserializer deserializer_of(const io_buffer& bytes) {
  return caf::binary_deserializer{bytes};
}

template <class Number>
void serialize(caf::binary_serializer& to, Number number) {
  std::ignore = to.value(number);
}

inline void serialize(caf::binary_serializer& to, std::span<const std::byte> bytes) {
  std::ignore = to.value(caf::span<const std::byte>{bytes.data(), bytes.size()});
}

template <class Number>
bool deserialize(caf::binary_deserializer& from, Number& number) {
  return from.value(number);
}

/// Answers the message that had this id. Safe from any thread.
inline void respond(const caf::strong_actor_ptr& asker, caf::strong_actor_ptr sender,
                    caf::message_id asked, caf::message reply) {
  asker->enqueue(
      caf::make_mailbox_element(std::move(sender), asked.response_id(), std::move(reply)), nullptr);
}

template <class Value>
void set_option(caf::actor_system_config& to, const std::string& name, Value value) {
  to.set("caf." + name, std::move(value));
}

inline void use_shared_queue(caf::actor_system_config& to) {
  to.set("caf.scheduler.policy", "sharing");
}

inline void use_credentials(caf::actor_system_config& to, const std::string& authority,
                            const std::string& certificate, const std::string& key) {
  to.set("caf.openssl.cafile", authority);
  to.set("caf.openssl.certificate", certificate);
  to.set("caf.openssl.key", key);
}

inline caf::actor basp_of(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>("BASP");
}

template <class... Parts>
void post_parts(const caf::actor& receiver, Parts... parts) {
  caf::anon_mail(std::move(parts)...).send(receiver);
}

template <class Self, class... Parts>
void send_parts(Self* self, const caf::actor& receiver, Parts... parts) {
  self->mail(std::move(parts)...).send(receiver);
}

/// A behavior that outlives a message or an error which it does not expect.
template <class Self, class OnError, class... Handlers>
caf::behavior tolerant(Self* /*self*/, OnError on_error, Handlers... handlers) {
  return {std::move(handlers)..., std::move(on_error), [](const caf::message&) {}};
}

} // namespace regroup::compat

#else

#define REGROUP_REGISTER_NETWORK()

namespace regroup::compat {

using io_buffer = std::vector<char>;

inline caf::binary_serializer serializer_into(io_buffer& bytes) {
  return caf::binary_serializer{nullptr, bytes};
}

inline caf::binary_deserializer deserializer_of(const io_buffer& bytes) {
  return caf::binary_deserializer{nullptr, bytes};
}

// GCC 12 warns of branches in CAF that these numbers never take.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif
template <class Number>
void serialize(caf::binary_serializer& to, Number number) {
  to.apply(number);
}
#pragma GCC diagnostic pop

inline void serialize(caf::binary_serializer& to, std::span<const std::byte> bytes) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it only reads them
  to.apply_raw(bytes.size(), const_cast<std::byte*>(bytes.data()));
}

template <class Number>
bool deserialize(caf::binary_deserializer& from, Number& number) {
  return !from.apply(number);
}

inline void respond(const caf::strong_actor_ptr& asker, caf::strong_actor_ptr sender,
                    caf::message_id asked, caf::message reply) {
  asker->enqueue(std::move(sender), asked.response_id(), std::move(reply), nullptr);
}

template <class Value>
void set_option(caf::actor_system_config& to, const std::string& name, Value value) {
  to.set(name, std::move(value));
}

inline void use_shared_queue(caf::actor_system_config& to) {
  to.set("scheduler.policy", caf::atom("sharing"));
}

inline void use_credentials(caf::actor_system_config& to, const std::string& authority,
                            const std::string& certificate, const std::string& key) {
  to.openssl_cafile = authority;
  to.openssl_certificate = certificate;
  to.openssl_key = key;
}

inline caf::actor basp_of(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
}

template <class... Parts>
void post_parts(const caf::actor& receiver, Parts... parts) {
  caf::anon_send(receiver, std::move(parts)...);
}

template <class Self, class... Parts>
void send_parts(Self* self, const caf::actor& receiver, Parts... parts) {
  self->send(receiver, std::move(parts)...);
}

template <class Self, class OnError, class... Handlers>
caf::behavior tolerant(Self* self, OnError on_error, Handlers... handlers) {
  self->set_error_handler(std::move(on_error));
  self->set_default_handler(
      [](caf::scheduled_actor*, caf::message_view&) -> caf::result<caf::message> {
        return caf::delegated<caf::message>{};
      });
  return {std::move(handlers)...};
}

} // namespace regroup::compat

#endif
