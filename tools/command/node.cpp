// regroup node and regroup certs: a machine that serves worlds, and what it knows them by.

#include "tools/command/command.hpp"
#include "tools/command/files.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <csignal>

namespace regroup::cli {

bool run_node(const shared_flags& shared, node_config settings, json& report) try {
  settings.certs = shared.world.certs;
  settings.worker_path = shared.world.worker_path;
  settings.worker_environment = shared.world.worker_environment;
  settings.log = [](const log_record& record) { fmt::print(stderr, "regroup: {}\n", record.text); };
  // Each arena is a descriptor, and the usual soft limit is less than eight full GPUs take.
  raise_descriptor_limit();
  // Before there are other threads, which inherit this.
  sigset_t ending;
  ::sigemptyset(&ending);
  ::sigaddset(&ending, SIGINT);
  ::sigaddset(&ending, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &ending, nullptr);
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN)); // whoever reads the log may go away

  const node serving{std::move(settings)};
  report["address"] = serving.address();
  fmt::print(stderr, "regroup: listening at {}\n", serving.address());
  int received = 0;
  ::sigwait(&ending, &received);
  return true;
} catch (const request_failed& problem) {
  if (problem.error().code == errc::invalid_argument)
    throw bad_input{problem.error().cause};
  throw std::runtime_error{problem.error().cause};
}

bool run_certs(const shared_flags& shared, const std::string& folder, json& report) {
  if (const auto problem = make_certificates(folder))
    throw bad_input{problem->cause};
  report["folder"] = folder;
  fmt::print(
      shared.text(),
      "{} now holds a set that is good for a year. Each node needs ca.pem, node.pem and\n"
      "node.key, and the world ca.pem, world.pem and world.key. Whoever has world.key can run\n"
      "code on the nodes.\n",
      in_quotes(folder));
  return true;
}

} // namespace regroup::cli
