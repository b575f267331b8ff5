// The public functions that deal in CAF's errors and settings.

#include <regroup/error.hpp>
#include <regroup/world.hpp>

namespace regroup {

caf::error make_error(failure what) {
  const auto code = what.code;
  return compat::make_error(code, std::move(what));
}

failure failure_of(const caf::error& error) {
  if (error && error.context().match_elements<failure>())
    return error.context().get_as<failure>(0);
  if (error == caf::sec::request_receiver_down)
    return {errc::world_stopped, no_rank, "the actor had ended when the request arrived"};
  // A request has no serialized form in CAF, and so arrives elsewhere as an empty message.
  if (error == caf::sec::unexpected_message)
    return {errc::unsupported, no_rank,
            "the actor did not understand the request. CAF cannot carry one to another process: "
            "hold the world with regroup serve or a world_server, and use regroup::connect"};
  // The request may still be running, so nothing can be said of its outputs.
  if (error == caf::sec::request_timeout)
    return {errc::deadline_exceeded, no_rank, "the timeout given to CAF passed",
            effect::outputs_lost};
  return {errc::world_stopped, no_rank, "CAF answered " + to_string(error), effect::outputs_lost};
}

void tune_scheduler(caf::actor_system_config& settings) {
  compat::tune_scheduler(settings, 300);
}

std::string caf_version() {
  return compat::version();
}

} // namespace regroup
