#pragma once

// What the system refuses for a lack of memory, threads or descriptors. That is nobody's fault, and
// may pass.

#include <cstdint>
#include <stdexcept>
#include <string>

namespace regroup::runtime {

/// Reports that the device cannot give this much memory. Unlike other exceptions, it leaves a
/// worker sound.
class out_of_memory : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Reports a request for which no memory that is given back would make room.
class never_fits : public out_of_memory {
public:
  using out_of_memory::out_of_memory;
};

bool is_limit(const std::exception& error);

/// The error's text, and for a limit of the system's the setting that raises it.
std::string explain(const std::exception& error);

/// Throws `std::system_error` if no file may be this long. The kernel would send SIGXFSZ instead.
void require_file_size(std::uint64_t bytes);

/// Throws `std::system_error` unless a few more threads and descriptors can be had right now.
void require_headroom();

/// How many descriptors this process has open, and how many it may have now or by its own choice.
struct descriptor_use {
  std::uint64_t open = 0;
  std::uint64_t soft_limit = 0;
  std::uint64_t hard_limit = 0;
};

descriptor_use descriptors_in_use();

} // namespace regroup::runtime
