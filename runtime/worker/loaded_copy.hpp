#pragma once

#include "runtime/base/descriptor.hpp"
#include "runtime/link/protocol.hpp"

#include <memory>
#include <string>

namespace regroup::runtime {

/// A library's copy in memory, which the dynamic loader holds as if it were the file at `path`.
class loaded_copy {
public:
  /// Throws `std::runtime_error` with what the loader says.
  loaded_copy(const std::string& path, const unique_fd& copy, isolation_kind isolation);
  loaded_copy(const loaded_copy&) = delete;
  loaded_copy& operator=(const loaded_copy&) = delete;
  ~loaded_copy();

  /// Returns null if the library lacks the symbol.
  void* find(const char* symbol) const;

private:
  isolation_kind isolation_;
  void* handle_ = nullptr;
  const void* address_in_it_ = nullptr;
  /// The folder that `$ORIGIN` means in the library's own calls of `dlopen`.
  std::shared_ptr<const unique_fd> origin_;
};

} // namespace regroup::runtime
