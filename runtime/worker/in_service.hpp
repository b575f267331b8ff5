#pragma once

// The part of the worker that a service loads into itself, if it asks for threads or maps a buffer
// on a GPU. It is a library of its own, so that any other service loads neither CUDA nor Gloo.

#include "runtime/base/os.hpp"
#include "runtime/link/protocol.hpp"

#include <memory>

namespace regroup::runtime {

/// A GPU's primary context, from any thread. No call changes which context is current, and all
/// throw if they fail.
class gpu_access {
public:
  virtual ~gpu_access() = default;

  /// This process's number for the GPU with this UUID.
  virtual int find(const std::string& uuid) const = 0;

  /// An arena, for as long as the result lives.
  virtual std::shared_ptr<std::byte> map(int device, const unique_fd& memory,
                                         std::uint64_t bytes) const = 0;

  /// Throws `std::invalid_argument` unless all of it is that device's memory.
  virtual void check_memory(int device, byte_view memory) const = 0;

  /// An event behind all that is on the stream. Destroying it waits until it has happened.
  virtual std::shared_ptr<void> record(int device, void* stream) const = 0;
  virtual bool has_happened(int device, void* event) const = 0;

  /// Returns whether a fault has left the context dead. It does not throw.
  virtual bool has_faulted(int device) const = 0;
};

class python_host;

struct in_service {
  /// These two never move, so that any library can read them.
  std::uint32_t link_version;
  const char* release;
  /// The body of a worker's thread. When it returns, nothing that it started can write. It is
  /// true if a limit has kept the worker from taking up its link.
  bool (*serve)(const unique_fd& socket);
  const gpu_access& (*gpus)();
  /// The body of a worker that is a Python process. It does not return.
  void (*serve_python)(int socket, int parent, python_host& python);
};

} // namespace regroup::runtime

extern "C" [[gnu::visibility("default")]] const regroup::runtime::in_service* regroup_in_service();
