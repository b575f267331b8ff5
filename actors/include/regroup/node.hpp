#pragma once

// A machine that offers its devices to worlds in other processes.

#include <regroup/log.hpp>
#include <regroup/result.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace regroup {

struct node_config {
  /// `HOST:PORT`. Port 0 takes any that is free.
  std::string listen = "127.0.0.1:7600";
  /// The folder that holds `ca.pem`, `node.pem` and `node.key`.
  std::string certs{};
  /// Task libraries are loaded only from these folders and those below them.
  std::vector<std::string> libraries{};
  /// The network interface for NCCL and Gloo. Empty means the one at which a world reaches the
  /// node.
  std::string interface{};
  /// This means the same as in `config`, and holds for all worlds.
  std::string worker_path{};
  std::vector<std::string> worker_environment{};
  /// Hears of worlds that come and go, and of peers that are refused.
  log_sink log{};
};

/// Serves worlds on threads of its own. Its destruction ends their workers, and waits for that.
class node {
public:
  /// Throws `request_failed`: with `invalid_argument` for settings that are wrong, and with
  /// `start_failed` if it cannot listen.
  explicit node(node_config settings);
  node(const node&) = delete;
  node& operator=(const node&) = delete;
  ~node();

  /// Where it listens, as `config::nodes` takes it.
  std::string address() const;

private:
  struct state;

  std::unique_ptr<state> state_;
};

/// Writes a new authority's `ca.pem`, and with it `world.pem`, `node.pem` and their keys, good for
/// a year. The authority's own key is not kept. It makes the folder, and replaces no file.
std::optional<failure> make_certificates(const std::filesystem::path& folder);

/// The same with a `node.pem` that is good only at these host names and IP addresses.
std::optional<failure> make_certificates(const std::filesystem::path& folder,
                                         const std::vector<std::string>& hosts);

} // namespace regroup
#pragma GCC visibility pop
