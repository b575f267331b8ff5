#pragma once

// Addresses and interfaces, and the start of a connection.

#include "runtime/base/os.hpp"

#include <regroup/ids.hpp>

#include <optional>
#include <string>

namespace regroup::runtime {

struct host_port {
  std::string host;
  std::uint16_t port = 0;
};

/// Parses `HOST:PORT`, with an IPv6 address in brackets.
std::optional<host_port> parse_address(std::string_view text);
std::string to_string(const host_port& address);

/// The address of a connected socket's other end, with the host as a number. It is empty for a
/// socket within the machine.
host_port peer_of(int socket);

std::uint16_t port_of(const unique_fd& listening);

/// Listens at the first of the host's addresses that can be bound. Throws `std::runtime_error`.
unique_fd listen_at(const host_port& address);

/// A connected socket that does not block. Each of the host's addresses gets `limit`, where CAF's
/// own call would wait minutes for a machine that is off. Throws `std::runtime_error`.
unique_fd dial(const host_port& address, duration limit, const doorbell& give_up);

bool is_ip_address(const std::string& text);

/// `address` must be a numeric IP address.
bool is_loopback(std::string_view address);

/// Returns a text that two processes share only if they have one loopback interface. Throws
/// `std::system_error`.
std::string network_identity();

struct network_interface {
  std::string name;
  std::string address;
};

/// The interface of this machine that has this name or this IP address. By name, it comes with an
/// IPv4 address if it has one.
std::optional<network_interface> find_interface(const std::string& name_or_address);

} // namespace regroup::runtime
