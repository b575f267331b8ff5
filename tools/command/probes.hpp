#pragma once

#include <regroup/basic_client.hpp>

#include <memory>
#include <string>

namespace httplib {
class Server;
} // namespace httplib

namespace regroup::cli {

/// Owns an HTTP server for a world's `/live`, `/ready` and `/metrics`.
class probes {
public:
  /// Takes the port at `HOST:PORT`, or throws. With an empty address it does nothing.
  explicit probes(const std::string& address);
  probes(const probes&) = delete;
  probes& operator=(const probes&) = delete;
  ~probes();

  const std::string& address() const { return address_; }

  /// Answers until the result is destroyed, which must come before the client is.
  std::shared_ptr<const void> answer_for(const basic_client& world);

private:
  std::unique_ptr<httplib::Server> server_;
  std::string address_;
};

} // namespace regroup::cli
