#pragma once

// The requests that compute in the workers. They are ordered with all others by the buffers that
// they use.

#include <regroup/argument.hpp>
#include <regroup/code.hpp>
#include <regroup/requests.hpp>
#include <regroup/variable_size.hpp>

#pragma GCC visibility push(default)
namespace regroup {

/// Loads PTX, a cubin or a fatbin on every rank.
struct load_module {
  using reply = gpu_module;

  /// The file's bytes.
  std::string image;
  regroup::options options{};
  /// Code with a name stays loaded until `drop_code`. All kinds of code share their names.
  std::string name{};
};

/// Compiles CUDA source with NVRTC, once, and loads it on every rank.
struct compile_module {
  using reply = gpu_module;

  std::string source;
  /// The flags for NVRTC. The architecture and the CUDA Toolkit's headers need none.
  std::vector<std::string> flags{};
  regroup::options options{};
  std::string name{};
};

/// Loads a shared library that keeps to <regroup/task.h> on every rank, and sets it up. The handle
/// keeps the code that it has loaded, whatever becomes of the file.
struct load_library {
  using reply = task_library;

  std::string path;
  regroup::options options{};
  /// The library's `set_up` gets these bytes as its arguments, in every worker.
  std::string set_up{};
  std::string name{};
};

/// Gives another handle to a module that was loaded under this name, and is answered at once.
struct find_module {
  using reply = gpu_module;

  std::string name;
};

/// The same for a task library, or for a Python actor that lasts.
struct find_library {
  using reply = task_library;

  std::string name;
};

/// Frees the name at once. The code stays for as long as a handle or a request uses it.
struct drop_code {
  using reply = done;

  std::string name;
};

/// As the rank of a launch or a task, this means each rank of the team.
inline constexpr rank_id each_rank = -2;

struct dimensions {
  dimensions(std::size_t across = 1, std::size_t down = 1, std::size_t deep = 1)
      : x{across}, y{down}, z{deep} {}

  std::size_t x;
  std::size_t y;
  std::size_t z;
};

/// The arguments must match the kernel's parameters in number and size.
struct launch {
  using reply = done;

  regroup::kernel kernel;
  rank_id rank = 0;
  dimensions grid{};
  dimensions block{};
  std::vector<argument> arguments{};
  std::size_t shared_bytes = 0;
  bool cooperative = false;
  regroup::options options{};
  /// In a sequence, these take the place of the first sizes of `grid`.
  std::vector<variable_size> variable_grid{};
};

struct task_done : done {
  /// What the tasks and `into_reply` returned, joined for each rank that took part, in the team's
  /// order. If no step is a collective, a copy between ranks or a task for `each_rank`, the ranks
  /// are in the order in which the steps first name them.
  std::vector<std::string> returned{};
  /// How many steps ran in CUDA graphs, summed over the ranks. The rest were launched one by one.
  std::size_t graph_steps = 0;
};

/// Calls a function of a task library. Sent to `each_rank` on the nccl engine, it gets the team's
/// communicator, and runs in stream order with that team's collectives.
struct task {
  using reply = task_done;

  task_function function;
  rank_id rank = 0;
  std::vector<argument> arguments{};
  regroup::options options{};
};

// Built-in operations, on one rank. A scalar has the elements' type.

struct fill {
  using reply = done;

  any_buffer to;
  scalar value;
  regroup::options options{};
};

/// Converts each element to the type of `to`. Integers wrap. A float goes toward zero into an
/// integer and saturates, and a NaN becomes 0. Narrow floats are made from f32.
struct cast {
  using reply = done;

  any_buffer from;
  any_buffer to;
  regroup::options options{};
};

/// Multiplies each element.
struct scale {
  using reply = done;

  any_buffer buffer;
  scalar factor;
  /// The buffer for the result. If it is empty, the request works in place.
  any_buffer output{};
  regroup::options options{};
};

/// Computes y = a * x + y. The product is rounded too, for narrow floats to f32.
struct axpy {
  using reply = done;

  scalar a;
  any_buffer x;
  any_buffer y;
  regroup::options options{};
};

/// Stands, in a sequence, for `run_sequence::buffers[index]`, which must have this rank, type and
/// count. It can be sliced.
any_buffer buffer_parameter(std::size_t index, rank_id rank, dtype type, std::size_t count);

/// Returns the parameters from `first` on, one like each of `models`.
buffer_list buffer_parameters(std::size_t first, const buffer_list& models);

/// Returns a step that adds a buffer's bytes to what its rank returns.
copy into_reply(const any_buffer& from);

/// Owns a list of steps that run one after another, with no option of their own but `team`. Copies
/// share the list, which never changes and keeps its buffers and code alive.
class sequence {
public:
  using step =
      std::variant<launch, task, fill, copy, cast, scale, axpy, all_reduce, reduce, reduce_scatter,
                   broadcast, all_gather, gather, scatter, all_to_all, all_to_all_v, send_recv>;

  sequence() = default;
  explicit sequence(std::vector<step> steps)
      : steps_{std::make_shared<const std::vector<step>>(std::move(steps))} {}

  /// Returns null for a sequence that was made with no list.
  const std::shared_ptr<const std::vector<step>>& steps() const { return steps_; }

private:
  std::shared_ptr<const std::vector<step>> steps_;
};

/// Runs all the steps as one request, with one verdict. On the nccl engine they run in stream order
/// with no return to the host. From its second run on, the workers have the sequence.
struct run_sequence {
  using reply = task_done;

  regroup::sequence sequence;
  /// One buffer for each buffer parameter.
  buffer_list buffers{};
  std::vector<value> values{};
  regroup::options options{};
};

} // namespace regroup
#pragma GCC visibility pop
