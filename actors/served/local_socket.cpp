#include "actors/served/local_socket.hpp"

#include "runtime/base/names.hpp"

#include <regroup/result.hpp>

#include <fmt/core.h>

#include <fcntl.h>
#include <grp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>

namespace regroup::served {
namespace {

/// Calls `bind` or `connect`, and returns 0 or the error.
int call_at(int (*call)(int, const sockaddr*, socklen_t), const runtime::unique_fd& socket,
            const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.empty() || path.size() >= sizeof address.sun_path ||
      path.find('\0') != std::string::npos)
    throw request_failed{{errc::invalid_argument, no_rank,
                          fmt::format("a socket's path has from 1 to {} bytes, and this is {}",
                                      sizeof address.sun_path - 1, runtime::quote(path))}};
  path.copy(address.sun_path, path.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
             ? 0
             : errno;
}

runtime::unique_fd new_local_socket() {
  return runtime::unique_fd::open(
      "socket", [] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

gid_t number_of_group(const std::string& name) {
  ::group entry{};
  ::group* found = nullptr;
  std::vector<char> members(std::size_t{1} << 20U);
  if (::getgrnam_r(name.c_str(), &entry, members.data(), members.size(), &found) == 0 &&
      found != nullptr)
    return entry.gr_gid;
  gid_t number = 0;
  const auto* end = std::to_address(name.end());
  if (const auto read = std::from_chars(name.data(), end, number);
      read.ec != std::errc{} || read.ptr != end)
    throw request_failed{
        {errc::invalid_argument, no_rank, "there is no group " + runtime::quote(name)}};
  return number;
}

} // namespace

socket_file::socket_file(const std::string& path, const std::string& group)
    : socket_{new_local_socket()} {
  const auto admitted = group.empty() ? static_cast<gid_t>(-1) : number_of_group(group);
  auto error = call_at(::bind, socket_, path);
  if (error == EADDRINUSE) {
    if (!std::filesystem::is_socket(std::filesystem::symlink_status(path)))
      throw std::runtime_error{"a file that is no socket has that name"};
    if (call_at(::connect, new_local_socket(), path) != ECONNREFUSED)
      throw std::runtime_error{"another server listens there"};
    ::unlink(path.c_str());
    error = call_at(::bind, socket_, path);
  }
  if (error != 0)
    throw std::system_error{error, std::generic_category()};
  path_ = std::filesystem::absolute(path);
  // Nobody can connect before `listen`.
  if (::lchown(path.c_str(), static_cast<uid_t>(-1), admitted) != 0 ||
      ::chmod(path.c_str(), group.empty() ? 0600 : 0660) != 0 ||
      ::listen(socket_.get(), SOMAXCONN) != 0) {
    error = errno;
    ::unlink(path.c_str());
    throw std::system_error{error, std::generic_category(), "its group and mode cannot be set"};
  }
  file_ = runtime::unique_fd::try_open([&] { return ::open(path.c_str(), O_PATH | O_CLOEXEC); });
}

socket_file::~socket_file() {
  if (struct stat own{}, now{}; ::fstat(file_.get(), &own) == 0 &&
                                ::stat(path_.c_str(), &now) == 0 && own.st_dev == now.st_dev &&
                                own.st_ino == now.st_ino)
    ::unlink(path_.c_str());
}

runtime::unique_fd dial_socket(const std::string& path) {
  auto socket = new_local_socket();
  if (const int error = call_at(::connect, socket, path))
    throw std::system_error{error, std::generic_category()};
  return socket;
}

} // namespace regroup::served
