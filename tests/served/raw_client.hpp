#pragma once

// A client of a server's socket that sends any bytes, written without the library's code for
// frames.

#include "runtime/base/os.hpp"
#include "runtime/pool/remote/records.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <optional>
#include <string>

namespace regroup::test {

inline std::string big_endian(std::uint64_t number) {
  std::string bytes;
  for (int shift = 56; shift >= 0; shift -= 8)
    bytes += static_cast<char>(number >> static_cast<unsigned>(shift));
  return bytes;
}

inline std::uint64_t number_at(std::string_view bytes, std::size_t offset) {
  std::uint64_t number = 0;
  for (const char each : bytes.substr(offset, 8))
    number = (number << 8U) | static_cast<unsigned char>(each);
  return number;
}

struct raw_frame {
  std::string head;
  std::string tail{};

  std::string bytes() const {
    return big_endian(head.size()) + big_endian(tail.size()) + head + tail;
  }
  /// This is the id of a request or a reply.
  std::uint64_t id() const { return number_at(head, 1); }
};

inline raw_frame hello_of(const std::string& release = remote::protocol_version()) {
  return {'\0' + big_endian(release.size()) + release};
}

/// `fields` follow the request's number.
inline raw_frame raw_request(std::uint64_t id, std::size_t number, const std::string& fields = {}) {
  return {'\1' + big_endian(id) + big_endian(~std::uint64_t{0}) + big_endian(0) + '\0' +
          big_endian(number) + fields};
}

/// Owns one end of a connection, and blocks. A worker's exit can interrupt a call that has a time
/// limit, even with no handler for SIGCHLD.
class raw_peer {
public:
  explicit raw_peer(runtime::unique_fd connected) : socket_{std::move(connected)} {
    const timeval limit{80, 0};
    for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO})
      ::setsockopt(socket_.get(), SOL_SOCKET, direction, &limit, sizeof limit);
  }

  /// Calls `bind` or `connect` on a new socket.
  static runtime::unique_fd open(int (*call)(int, const sockaddr*, socklen_t),
                                 const std::string& path) {
    auto socket =
        runtime::unique_fd::open("socket", [] { return ::socket(AF_UNIX, SOCK_STREAM, 0); });
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    if (call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      runtime::throw_errno(path.c_str());
    return socket;
  }

  /// Connects, and drops the second socket that the server sends.
  static raw_peer dial(const std::string& path) {
    raw_peer made{open(::connect, path)};
    made.take(1);
    return made;
  }

  const runtime::unique_fd& socket() const { return socket_; }

  bool say(std::string_view bytes) const {
    while (!bytes.empty()) {
      const auto sent =
          TEMP_FAILURE_RETRY(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
      if (sent < 0)
        return false;
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    }
    return true;
  }

  /// Returns nothing once the other side has hung up. Throws if that stays silent.
  std::optional<raw_frame> hear() const {
    const auto lengths = take(16);
    if (lengths.size() != 16)
      return std::nullopt;
    auto head = take(number_at(lengths, 0));
    return raw_frame{std::move(head), take(number_at(lengths, 8))};
  }

private:
  std::string take(std::size_t count) const {
    std::string bytes(count, '\0');
    for (std::size_t has = 0; has < count;) {
      const auto got = TEMP_FAILURE_RETRY(::recv(socket_.get(), &bytes[has], count - has, 0));
      if (got < 0 && errno != ECONNRESET)
        runtime::throw_errno("recv");
      if (got <= 0)
        return bytes.substr(0, has);
      has += static_cast<std::size_t>(got);
    }
    return bytes;
  }

  runtime::unique_fd socket_;
};

} // namespace regroup::test
