#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace regroup {

/// Who can reach a `world_server`. At least one of `socket` and `listen` must be set.
struct server_config {
  /// The path of a socket for clients on this machine. Only this process's user can connect.
  std::string socket{};
  /// The name or number of a group whose members can connect to that socket too.
  std::string group{};
  /// `HOST:PORT` for clients on any machine, with mutual TLS. Port 0 takes any that is free.
  std::string listen{};
  /// The folder that holds `ca.pem`, `node.pem` and `node.key`, for `listen`.
  std::string certs{};
};

} // namespace regroup
#pragma GCC visibility pop
