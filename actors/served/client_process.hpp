#pragma once

// A client on the server's machine has a second socket, which the server sends it first of all.
// Arenas' descriptors go to the client over that. The client sends a descriptor of its own process,
// and a farewell once it has let go of all the memory that it has mapped.

#include "runtime/base/os.hpp"

#include <regroup/ids.hpp>

namespace regroup::served {

/// Owns the server's end.
class client_process {
public:
  /// Throws `std::system_error`.
  explicit client_process(int connection);

  int pid() const { return pid_; }
  bool send(const runtime::unique_fd& arena) const {
    return runtime::send_descriptor(socket_, arena);
  }

  /// Returns whether the process can no longer touch memory that it was given.
  bool has_let_go();

private:
  runtime::unique_fd socket_;
  runtime::unique_fd process_;
  int pid_ = 0;
};

/// Owns the client's end. Its destruction is the farewell.
class client_presence {
public:
  /// Waits for the server. Throws `std::runtime_error`.
  client_presence(const runtime::unique_fd& connection, duration limit);
  client_presence(const client_presence&) = delete;
  client_presence& operator=(const client_presence&) = delete;
  ~client_presence();

  runtime::unique_fd receive() const { return runtime::receive_descriptor(socket_); }

private:
  runtime::unique_fd socket_;
};

} // namespace regroup::served
