#include "runtime/base/network.hpp"

#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"

#include <fmt/core.h>

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <memory>
#include <system_error>

namespace regroup::runtime {
namespace {

host_port in_numbers(const sockaddr& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{'0'};
  const socklen_t size = address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(&address, size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

/// Tries each of the host's addresses, until `use` returns 0 instead of an error.
unique_fd open_socket(const host_port& address,
                      const std::function<int(const unique_fd&, const addrinfo&)>& use) {
  occupy_standard_descriptors(); // the resolver opens its own
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error =
          ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &first))
    throw std::runtime_error{::gai_strerror(error)};
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> all{first, &::freeaddrinfo};
  int error = 0;
  for (const auto* each = first; each != nullptr; each = each->ai_next) {
    auto socket = unique_fd::try_open(
        [&] { return ::socket(each->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
    error = socket ? use(socket, *each) : errno;
    if (error == 0)
      return socket;
  }
  throw std::system_error{error, std::generic_category()};
}

} // namespace

std::optional<host_port> parse_address(std::string_view text) {
  const auto colon = text.rfind(':');
  if (colon == std::string_view::npos)
    return std::nullopt;
  auto host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed)
    host = host.substr(1, host.size() - 2);
  const auto fits = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' ||
           (bracketed && (c == ':' || c == '%'));
  };
  host_port parsed{std::string{host}};
  const auto digits = text.substr(colon + 1);
  const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), parsed.port);
  if (host.empty() || !std::ranges::all_of(host, fits) || error != std::errc{} ||
      rest != digits.end())
    return std::nullopt;
  return parsed;
}

std::string to_string(const host_port& address) {
  return address.host.find(':') == std::string::npos
             ? fmt::format("{}:{}", address.host, address.port)
             : fmt::format("[{}]:{}", address.host, address.port);
}

host_port peer_of(int socket) {
  sockaddr_storage storage{};
  auto& address = reinterpret_cast<sockaddr&>(storage);
  socklen_t size = sizeof storage;
  if (::getpeername(socket, &address, &size) != 0)
    return {"unknown"};
  return address.sa_family == AF_UNIX ? host_port{} : in_numbers(address);
}

std::uint16_t port_of(const unique_fd& listening) {
  sockaddr_storage storage{};
  auto& address = reinterpret_cast<sockaddr&>(storage);
  if (socklen_t size = sizeof storage; ::getsockname(listening.get(), &address, &size) != 0)
    throw_errno("getsockname");
  return in_numbers(address).port;
}

unique_fd listen_at(const host_port& address) {
  return open_socket(address, [](const unique_fd& socket, const addrinfo& at) {
    constexpr int on = 1;
    const bool listens =
        ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        ::bind(socket.get(), at.ai_addr, at.ai_addrlen) == 0 &&
        ::listen(socket.get(), SOMAXCONN) == 0;
    return listens ? 0 : errno;
  });
}

unique_fd dial(const host_port& address, duration limit, const doorbell& give_up) {
  return open_socket(address, [&](const unique_fd& socket, const addrinfo& to) {
    using namespace std::chrono_literals;
    if (::connect(socket.get(), to.ai_addr, to.ai_addrlen) != 0 && errno != EINPROGRESS)
      return errno;
    std::array<pollfd, 2> watched{{{socket.get(), POLLOUT, 0}, {give_up.fd().get(), POLLIN, 0}}};
    const timespec timeout{limit / 1s, (limit % 1s).count()};
    ::ppoll(watched.data(), watched.size(), &timeout, nullptr);
    int error = ETIMEDOUT;
    if (socklen_t size = sizeof error; watched[0].revents != 0)
      ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    return error;
  });
}

bool is_ip_address(const std::string& text) {
  in6_addr parsed{};
  return ::inet_pton(AF_INET, text.c_str(), &parsed) == 1 ||
         ::inet_pton(AF_INET6, text.c_str(), &parsed) == 1;
}

bool is_loopback(std::string_view address) {
  return address.starts_with("127.") || address == "::1";
}

std::string network_identity() {
  std::error_code unknown;
  return read_file("/proc/sys/kernel/random/boot_id", kib) +
         std::filesystem::read_symlink("/proc/self/ns/net", unknown).string();
}

std::optional<network_interface> find_interface(const std::string& name_or_address) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0)
    throw_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> all{first, &::freeifaddrs};
  // Loopback answers to more addresses than it lists.
  const auto wanted = name_or_address.starts_with("127.") ? "127.0.0.1" : name_or_address;
  for (const auto family : std::array<sa_family_t, 2>{AF_INET, AF_INET6}) {
    for (const auto* each = first; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != family)
        continue;
      network_interface found{each->ifa_name, in_numbers(*each->ifa_addr).host};
      if (found.name == wanted || found.address == wanted)
        return found;
    }
  }
  return std::nullopt;
}

} // namespace regroup::runtime
