#pragma once

#include <regroup/error.hpp>
#include <regroup/protocol.hpp>

#include <caf/actor_companion.hpp>
#include <caf/response_promise.hpp>

namespace regroup::actors {

/// Owns a CAF promise, as the handler of a completion. Only the promise's own actor may call it.
class promised_reply {
public:
  explicit promised_reply(caf::response_promise promise) : promise_{std::move(promise)} {}

  void operator()(failure why) { promise_.deliver(make_error(std::move(why))); }

  template <class Reply>
  void operator()(Reply reply) {
    promise_.deliver(std::move(reply));
  }

  /// The return address of a `client` is no actor that could be ended.
  bool end_sender() const {
    const auto sender = caf::actor_cast<caf::actor>(promise_.source());
    if (!sender || dynamic_cast<caf::actor_companion*>(
                       caf::actor_cast<caf::abstract_actor*>(sender)) != nullptr)
      return false;
    caf::anon_send_exit(sender, caf::exit_reason::kill);
    return true;
  }

private:
  caf::response_promise promise_;
};

} // namespace regroup::actors
