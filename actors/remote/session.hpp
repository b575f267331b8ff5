#pragma once

#include "runtime/pool/log_writer.hpp"
#include "runtime/pool/process/worker_files.hpp"
#include "runtime/pool/remote/relay.hpp"

#include <regroup/node.hpp>

#include <caf/actor.hpp>

namespace regroup::remote {

/// What all sessions of a node share.
struct node_context {
  node_context(node_config given, library_folders folders)
      : settings{std::move(given)}, libraries{std::move(folders)} {}

  node_config settings;
  library_folders libraries;
  /// A node goes on with the release that it started with.
  std::shared_ptr<const runtime::worker_source> source = std::make_shared<runtime::worker_source>(
      runtime::worker_executable({.worker_path = settings.worker_path}));
  runtime::log_writer log{config{.name = "node", .log = settings.log}};
};

/// One incarnation of this node in one world. It supervises the devices as a world does its own.
/// When `world` ends or falls silent, it ends their workers, and so frees their memory.
caf::actor spawn_session(caf::actor_system& system, std::shared_ptr<node_context> node,
                         caf::actor world);

} // namespace regroup::remote
