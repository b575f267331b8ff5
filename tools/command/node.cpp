// regroup node and regroup certs: a machine that serves worlds, and what it knows them by.

#include "runtime/storage/files.hpp"
#include "tools/command/running_world.hpp"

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
  storage::raise_descriptor_limit();
  const auto ending = block_ending_signals();

  const node serving{std::move(settings)};
  report["address"] = serving.address();
  fmt::print(stderr, "regroup: listening at {}\n", serving.address());
  int received = 0;
  ::sigwait(&ending, &received);
  return true;
} catch (const request_failed& problem) {
  throw_for_command(problem.error());
}

bool run_certs(const shared_flags& shared, const certs_flags& flags, json& report) {
  const auto& folder = flags.folder;
  if (const auto problem = make_certificates(folder, flags.hosts))
    throw bad_input{problem->cause};
  report["folder"] = folder;
  fmt::print(
      shared.text(),
      "{} now holds a set that is good for a year. Each node or server needs ca.pem, node.pem and\n"
      "node.key, and a world on nodes or a client ca.pem, world.pem and world.key. Whoever has\n"
      "world.key can run code on the nodes and servers.\n",
      in_quotes(folder));
  return true;
}

} // namespace regroup::cli
