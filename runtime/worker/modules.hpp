#pragma once

// Users' code in a worker.

#include "runtime/base/module_file.hpp"
#include "runtime/base/routine.hpp"
#include "runtime/link/layout.hpp"
#include "runtime/worker/backend.hpp"

#include <regroup/failure.hpp>

#include <functional>
#include <map>
#include <mutex>

namespace regroup::runtime {

/// An instruction has failed, and the worker is sound.
class step_error : public std::runtime_error {
public:
  /// `began` says that it may have written.
  step_error(errc why, const std::string& cause, bool has_begun = false)
      : std::runtime_error{cause}, code{why}, began{has_begun} {}

  errc code;
  bool began;
};

/// What a routine is given besides its arguments.
struct surroundings {
  void* stream = nullptr;
  void* communicator = nullptr;
  /// Takes the result of a call on the communicator, and waits it out. Returns any problem.
  std::function<std::string(int)> await_communicator{};
  std::string returned{};
};

/// A GPU module or a task library, which is loaded until destruction.
class loaded_module {
public:
  virtual ~loaded_module() = default;

  /// The same list in every worker.
  virtual std::span<const routine> routines() const = 0;
  virtual void run(const bound_step& call, surroundings& around) = 0;
};

/// The modules that a worker has been offered. Any thread may call it. On the cuda backend that
/// thread needs the context.
class modules {
public:
  explicit modules(const worker_setup& setup) : setup_{setup} {}

  void offer(module_id id, unique_fd file);

  /// Does nothing if some worker has.
  void compile(module_id id);

  /// Loads it unless it is loaded, or throws `step_error`.
  loaded_module& get(module_id id);

  void unload(module_id id);

private:
  struct offered {
    unique_fd file;
    /// Held while it is compiled or loaded.
    std::mutex mutex;
    std::unique_ptr<loaded_module> loaded;
  };

  offered& find(module_id id);
  void require_gpu() const;

  const worker_setup& setup_;
  std::mutex mutex_;
  std::map<module_id, offered> offered_;
};

} // namespace regroup::runtime
