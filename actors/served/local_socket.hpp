#pragma once

// The socket at which a server's own machine reaches it. Failures throw `std::runtime_error`.

#include "runtime/base/os.hpp"

#include <string>

namespace regroup::served {

/// Owns the name of a listening socket in the file system.
class socket_file {
public:
  /// Only this user can connect, and the members of `group` if that is not empty. It takes the
  /// place of a socket at which nobody listens, and of nothing else.
  socket_file(const std::string& path, const std::string& group);
  socket_file(const socket_file&) = delete;
  socket_file& operator=(const socket_file&) = delete;
  ~socket_file();

  const std::string& path() const { return path_; }
  runtime::unique_fd take_socket() { return std::move(socket_); }

private:
  std::string path_;
  runtime::unique_fd socket_;
  /// This tells the file from one that a later server has put there.
  runtime::unique_fd file_;
};

/// Returns a connected socket that does not block.
runtime::unique_fd dial_socket(const std::string& path);

} // namespace regroup::served
