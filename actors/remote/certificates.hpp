#pragma once

#include <optional>
#include <string>

struct ssl_st;

namespace regroup::remote {

/// The files with which one side proves who it is, and knows the other.
struct credentials {
  /// `role` is "world" or "node".
  credentials(const std::string& folder, const std::string& role);

  /// Says why no connection could be made with them, if none could.
  std::optional<std::string> check() const;

  std::string authority;
  std::string certificate;
  std::string key;
};

/// The host that has been dialled, and that the peer's certificate must name if it names any.
struct expected_host {
  /// Returns whether the session's peer is that host, as far as its certificate says.
  bool fits(const ssl_st* session) const;

  std::string name{};
  /// Only a certificate from `make_certificates` counts. Nodes with others are reached at
  /// addresses that those need not name.
  bool own_certificates_only = false;
};

/// Empties this thread's queue of OpenSSL's errors, and describes the first.
std::string take_tls_error();

} // namespace regroup::remote
