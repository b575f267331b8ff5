#pragma once

#include <optional>
#include <string>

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

/// Empties this thread's queue of OpenSSL's errors, and describes the first.
std::string take_tls_error();

} // namespace regroup::remote
