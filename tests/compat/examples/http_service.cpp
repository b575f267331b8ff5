// An HTTP service on loopback, whose handlers use a world. It takes CAF's flags and config file:
//
//   example-http_service --port=8080 --regroup.ranks=2 --regroup.max-restarts=120
//
//   /sum?x=N   rank r offers N + r in each element, and the reply is their all-reduced sum
//   /healthz   200 while the world is ready, and else 503 with the reason
//   /metrics   for Prometheus
//   /workers   each rank's process id

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <httplib.h>
#include <regroup/regroup.hpp>

#include <charconv>
#include <csignal>
#include <iostream>
#include <thread>

namespace {

using namespace regroup;

constexpr std::size_t elements = 1024;
constexpr std::size_t connections = 64;

/// It knows nothing of faults.
std::int64_t sum_over_ranks(const client& world, int ranks, std::int64_t x) {
  const options step{.chain = chain::create()};
  buffer_list parts;
  for (rank_id rank = 0; rank < ranks; ++rank) {
    parts.push_back(world.call(allocate{rank, dtype::i64, elements}));
    world.submit(upload{parts.back(), std::vector(elements, x + rank), step});
  }
  world.submit(all_reduce{parts, op::sum, {}, step});
  return world.call(download{parts.back(), step}).as<std::int64_t>().back();
}

void answer(httplib::Response& reply, int status, const std::string& line) {
  reply.status = status;
  reply.set_content(line + '\n', "text/plain");
}

void add_routes(httplib::Server& server, const client& world, int ranks) {
  server.Get("/sum", [=](const httplib::Request& request, httplib::Response& reply) {
    const auto text = request.get_param_value("x");
    const auto* end = std::to_address(text.end());
    std::int32_t x = 0;
    try {
      if (const auto read = std::from_chars(text.data(), end, x);
          read.ec != std::errc{} || read.ptr != end)
        answer(reply, 400, "x must be a whole number of 32 bits");
      else
        answer(reply, 200, std::to_string(sum_over_ranks(world, ranks, x)));
    } catch (const request_failed& error) {
      answer(reply, 503, error.what());
    }
  });
  server.Get("/healthz", [=](const httplib::Request&, httplib::Response& reply) {
    const auto now = world.call(health{});
    answer(reply, now.ready ? 200 : 503, now.ready ? "ready" : now.reason);
  });
  server.Get("/metrics", [=](const httplib::Request&, httplib::Response& reply) {
    reply.set_content(to_prometheus(world.call(metrics{})), "text/plain; version=0.0.4");
  });
  server.Get("/workers", [=](const httplib::Request&, httplib::Response& reply) {
    std::string pids;
    for (const auto& device : world.call(status{}).devices)
      pids += (pids.empty() ? "" : " ") + std::to_string(device.pid);
    answer(reply, 200, pids);
  });
}

struct service_config : caf::actor_system_config {
  service_config() {
    opt_group{custom_options_, "global"}.add(port, "port", "on 127.0.0.1, or 0 for any");
    add_options(*this);
    tune_scheduler(*this);
  }

  std::uint16_t port = 8080;
};

/// Serves until one of the signals comes.
void serve(const client& world, int ranks, int port, const sigset_t& stop) {
  httplib::Server server;
  server.new_task_queue = [] { return new httplib::ThreadPool{connections}; };
  server.set_tcp_nodelay(true).set_keep_alive_max_count(1'000'000);
  // The default would let a second service share the port.
  server.set_socket_options([](int socket) {
    const int yes = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  add_routes(server, world, ranks);
  const bool any = port == 0;
  if (any)
    port = server.bind_to_any_port("127.0.0.1");
  if (any ? port < 0 : !server.bind_to_port("127.0.0.1", port))
    throw std::runtime_error{"cannot listen on port " + std::to_string(port)};
  const std::jthread listener{[&] { server.listen_after_bind(); }};
  while (!server.is_running())
    std::this_thread::yield();
  std::cerr << "listening on port " + std::to_string(port) + '\n';
  int number = 0;
  ::sigwait(&stop, &number);
  server.stop();
}

} // namespace

int main(int argc, char** argv) try {
  sigset_t stop;
  ::sigemptyset(&stop);
  ::sigaddset(&stop, SIGINT);
  ::sigaddset(&stop, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  service_config settings;
  if (const auto problem = settings.parse(argc, argv))
    throw std::runtime_error{"bad flags or config file: " + to_string(problem)};
  if (caf::get_or(settings, "help", false) || caf::get_or(settings, "long-help", false))
    return 0;
  auto chosen = read_config(settings, {.ranks = 2, .share_gpus = true}).value();
  chosen.log = [](const log_record& record) {
    std::cerr << std::string{name_of(record.level)} + ": " + record.text + '\n';
  };
  caf::actor_system system{settings};
  const client world{spawn_world(system, chosen)};
  serve(world, chosen.ranks, settings.port, stop);
  world.call(regroup::shutdown{});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
