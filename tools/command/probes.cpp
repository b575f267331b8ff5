#include "tools/command/probes.hpp"

#include "tools/command/command.hpp"

#include <httplib.h>

#include <charconv>
#include <future>

namespace regroup::cli {

probes::probes(const std::string& address) {
  if (address.empty())
    return;
  const auto colon = address.rfind(':');
  const auto* end = std::to_address(address.end());
  std::uint16_t wanted = 0;
  if (const auto read = std::from_chars(address.data() + (colon + 1), end, wanted);
      colon == std::string::npos || colon == 0 || read.ec != std::errc{} || read.ptr != end)
    refuse("--http is {}, which is not HOST:PORT", in_quotes(address));
  const auto host =
      address.starts_with('[') ? address.substr(1, colon - 2) : address.substr(0, colon);
  server_ = std::make_unique<httplib::Server>();
  server_->set_payload_max_length(0).set_keep_alive_timeout(1).set_read_timeout(1);
  // The default would let a second server share the port.
  server_->set_socket_options([](int socket) {
    const int yes = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  const int port = wanted == 0 ? server_->bind_to_any_port(host) : wanted;
  if (wanted == 0 ? port < 0 : !server_->bind_to_port(host, port))
    throw std::runtime_error{"cannot listen at " + in_quotes(address) + " for --http"};
  address_ = fmt::format("{}:{}", address.substr(0, colon), port);
}

probes::~probes() = default;

std::shared_ptr<const void> probes::answer_for(const basic_client& world) {
  if (!server_)
    return nullptr;
  for (const auto& [path, holds] :
       {std::pair{"/live", &world_health::live}, {"/ready", &world_health::ready}}) {
    server_->Get(path, [&world, field = holds](const httplib::Request&, httplib::Response& reply) {
      const auto asked = world.submit(health{}).get();
      const auto now = asked ? *asked : world_health{.reason = asked.error().cause};
      reply.status = now.*field ? 200 : 503;
      reply.set_content(now.*field ? "ok\n" : now.reason + '\n', "text/plain; charset=utf-8");
    });
  }
  server_->Get("/metrics", [&world](const httplib::Request&, httplib::Response& reply) {
    const auto asked = world.submit(metrics{}).get();
    reply.status = asked ? 200 : 503;
    reply.set_content(asked ? to_prometheus(*asked) : "", "text/plain; version=0.0.4");
  });
  auto listening = std::async(std::launch::async, [this] { server_->listen_after_bind(); }).share();
  return {this, [this, listening](const void*) {
            // A server that has not begun to listen takes no notice.
            while (listening.wait_for(std::chrono::milliseconds{1}) != std::future_status::ready)
              server_->stop();
          }};
}

} // namespace regroup::cli
