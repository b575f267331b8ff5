#pragma once

// Users' code in a worker.

#include "runtime/link/layout.hpp"
#include "runtime/link/module_file.hpp"
#include "runtime/link/routine.hpp"
#include "runtime/worker/backend.hpp"

#include <regroup/failure.hpp>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

namespace regroup::runtime {

class actor_loader;
class arena_table;
class stream;

/// An instruction has failed, and the worker is sound.
class instruction_error : public std::runtime_error {
public:
  /// `began` and `stuck` are as in `instruction_failed`.
  instruction_error(errc why, const std::string& cause, bool has_begun = false,
                    bool is_stuck = false)
      : std::runtime_error{cause}, code{why}, began{has_begun}, stuck{is_stuck} {}

  errc code;
  bool began;
  bool stuck;
};

/// What a routine is given besides its arguments.
struct surroundings {
  /// The CUDA stream, and its owner, through which kernels are launched.
  void* stream = nullptr;
  const runtime::stream* queue = nullptr;
  void* communicator = nullptr;
  /// Takes the result of a call on the communicator, and waits it out. Returns any problem.
  std::function<std::string(int)> await_communicator{};
  /// Queues a collective on a stream. It is empty if the team has one member.
  std::function<void(const bound_item&, void*)> exchange{};
  std::string returned{};
  /// The parts of the message to an actor that have come so far.
  std::string message{};
};

/// A GPU module, a task library or an actor, which is loaded until destruction.
class loaded_module {
public:
  virtual ~loaded_module() = default;

  /// Returns the same list in every worker.
  virtual std::span<const routine> routines() const = 0;
  virtual void run(const bound_item& call, surroundings& around) = 0;
};

/// Owns the modules that a worker has been offered. Any thread may call it. On the cuda backend
/// that thread needs the context.
class modules {
public:
  modules(const worker_setup& setup, step_in_hand& running, actor_loader* actors)
      : setup_{setup}, running_{running}, actors_{actors} {}

  /// Returns null unless the worker is a Python process.
  actor_loader* actors() const { return actors_; }

  /// Returns whether users' code runs on other threads in this worker's context, as an actor's or
  /// the service's does.
  bool shares_context() const {
    return actors_ != nullptr || setup_.isolation == isolation_kind::thread;
  }

  void offer(const offer_module& what, std::string_view text, unique_fd file);

  /// Does nothing if some worker has.
  void compile(module_id id);

  /// Loads it unless it is loaded, or throws `instruction_error`. `first_load` is the attempt at
  /// the request that loads the module, if this is for that.
  loaded_module& get(module_id id, std::uint64_t first_load = 0);

  /// Runs a kernel or task of a module that `get` has given, and shows the service which step that
  /// is, should the worker end in it.
  void run(loaded_module& code, const bound_item& call, surroundings& around);

  /// Only the comm thread calls this. Returns null if the sequence cannot be read for now.
  std::shared_ptr<stored_sequence> sequence(module_id id, arena_table& arenas);

  void unload(module_id id);
  /// Counts the modules that are gone.
  std::uint64_t unloaded() const { return unloaded_; }

private:
  struct offered {
    offer_module what;
    std::string text;
    unique_fd file;
    /// Held while it is compiled or loaded.
    std::mutex mutex;
    std::unique_ptr<loaded_module> loaded;
    std::shared_ptr<stored_sequence> sequence;
  };

  offered& find(module_id id);
  std::unique_ptr<loaded_module> load(const offered& known, std::uint64_t first_load) const;
  void require_gpu() const;

  const worker_setup& setup_;
  step_in_hand& running_;
  actor_loader* actors_;
  std::mutex mutex_;
  std::map<module_id, offered> offered_;
  std::atomic<std::uint64_t> unloaded_{0};
};

} // namespace regroup::runtime
