// regroup serve: a world that outlives its clients.

#include "tools/command/probes.hpp"
#include "tools/command/running_world.hpp"

#include <nlohmann/json.hpp>

#include <unistd.h>

#include <csignal>

namespace regroup::cli {
namespace {

/// The Python package's command says how to start workers that can run its actors.
void use_python_workers(config& settings) {
  const char* command = ::secure_getenv("REGROUP_WORKER_TEMPLATE");
  if (command != nullptr && has_own_workers(settings) && settings.worker_path.empty())
    settings.worker_template = json::parse(command);
}

void print_record(const log_record& record) {
  print_line(stderr, record.from_worker
                         ? fmt::format("regroup: rank {}: {}", record.rank, record.text)
                         : "regroup: " + record.text);
}

} // namespace

bool run_serve(shared_flags shared, serve_flags flags, json& report) {
  choose_default_ranks(shared, 1);
  auto& settings = shared.world;
  settings.log = print_record;
  use_python_workers(settings);
  flags.access.certs = settings.certs;
  const auto ending = block_ending_signals();

  probes http{flags.http};
  const running_world world{settings, flags.access};
  const auto answering = http.answer_for(world.client());
  world.on_end([] { ::kill(::getpid(), SIGTERM); });
  report["addresses"] = world.addresses();
  if (!flags.http.empty()) {
    report["http"] = http.address();
    print_line(stderr, "regroup: health and metrics are at " + http.address());
  }
  // A start that has failed ends the command, but a signal need not wait for a slow one.
  world.client()
      .submit(await_ready{{.timeout = std::max(settings.timeout, 2 * settings.start_limit)}})
      .then([addresses = listed(world.addresses())](const result<done>& started) {
        if (!started && started.error().code == errc::start_failed)
          ::kill(::getpid(), SIGTERM);
        else if (started || started.error().code != errc::world_stopped)
          print_line(stderr, "regroup: serving at " + addresses);
      });
  int received = 0;
  ::sigwait(&ending, &received);
  const auto last = world.client().submit(status{}).get();
  if (last && last->problem)
    throw request_failed{last->problem.value()};
  const auto drained =
      world.client()
          .submit(shutdown{std::chrono::ceil<duration>(std::chrono::duration<double>{flags.grace})})
          .get();
  if (!drained && drained.error().code != errc::world_stopped)
    throw request_failed{drained.error()};
  return true;
}

} // namespace regroup::cli
