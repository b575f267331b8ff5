#include "runtime/worker/task_library.hpp"

#include "runtime/base/names.hpp"
#include "runtime/worker/library_copy.hpp"
#include "runtime/worker/loaded_copy.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

static_assert(REGROUP_F8E5M2 == static_cast<int>(all_dtypes.back()));

/// A call, with what its callbacks need.
class open_call : public regroup_call {
public:
  open_call(const worker_setup& setup, surroundings& around) : regroup_call{}, around_{around} {
    stream = around.stream;
    rank = setup.rank;
    members = 1;
    device = setup.backend == backend_kind::cuda ? setup.device : -1;
    reply = [](const regroup_call* call, const void* data, std::size_t bytes) {
      // One byte past the limit is enough for the world to refuse it.
      auto& all = self(call).around_.returned;
      all.append(static_cast<const char*>(data),
                 std::min(bytes, most_returned_bytes + 1 - all.size()));
    };
    fail = [](const regroup_call* call, const char* cause) {
      self(call).cause_ = cause != nullptr ? cause : "";
      return 1;
    };
    await_nccl = [](const regroup_call* call, int result) {
      const auto problem = call->communicator != nullptr
                               ? self(call).around_.await_communicator(result)
                               : "it awaited NCCL, and has no communicator";
      return problem.empty() ? 0 : call->fail(call, problem.c_str());
    };
  }

  /// Returns why `function` has failed, if it has.
  template <class F>
  std::optional<std::string> attempt(F function) try {
    const int result = function(this);
    if (result == 0)
      return std::nullopt;
    return cause_.empty() ? fmt::format("it returned {}", result) : cause_;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "it threw an exception";
  }

private:
  static const open_call& self(const regroup_call* call) {
    return *static_cast<const open_call*>(call);
  }

  surroundings& around_;
  mutable std::string cause_;
};

/// Owns a loaded copy of a task library, and the state that its `set_up` has made.
class task_library final : public loaded_module {
public:
  task_library(const std::string& path, const unique_fd& copy, const worker_setup& setup)
      : setup_{setup}, code_{path, copy, setup.isolation} {
    const auto refuse = [&](std::string_view problem) {
      return instruction_error{errc::load_failed, fmt::format("{} {}", quote(path), problem)};
    };
    const auto entry = reinterpret_cast<decltype(&regroup_tasks)>(code_.find("regroup_tasks"));
    table_ = entry != nullptr ? entry() : nullptr;
    if (table_ == nullptr)
      throw refuse("defines no regroup_tasks, or that returns null");
    if (table_->version < 1 || table_->version > REGROUP_TASK_VERSION)
      throw refuse(fmt::format("is for version {} of the task interface, and this worker has {}",
                               table_->version, REGROUP_TASK_VERSION));
    for (const auto& each : std::span{table_->tasks, table_->task_count}) {
      const std::string name = each.name != nullptr ? each.name : "";
      if (each.run == nullptr || name.empty() ||
          !std::ranges::all_of(name, [](char c) { return c > ' ' && c <= '~'; }) ||
          std::ranges::count(routines_, name, &routine::name) != 0)
        throw refuse(fmt::format("has a task {} that lacks a function, or a name of its own in "
                                 "printable ASCII with no spaces",
                                 quote(name)));
      routines_.push_back({name});
    }
    surroundings nothing;
    if (const auto problem = open_call{setup, nothing}.attempt([&](const regroup_call* call) {
          return table_->set_up != nullptr ? table_->set_up(call, &state_) : 0;
        }))
      throw refuse("failed in set_up: " + *problem);
  }

  task_library(const task_library&) = delete;
  task_library& operator=(const task_library&) = delete;

  ~task_library() override {
    if (table_->tear_down != nullptr)
      table_->tear_down(state_);
  }

  std::span<const routine> routines() const override { return routines_; }

  void run(const bound_item& given, surroundings& around) override {
    open_call call{setup_, around};
    call.state = state_;
    if (given.code.members != 0) {
      call.communicator = around.communicator;
      call.member = given.code.member;
      call.members = given.code.members;
    }
    call.buffers = given.operands.data();
    call.buffer_count = given.operands.size();
    call.arguments = given.arguments.data();
    call.argument_bytes = given.arguments.size();
    const auto& name = routines_.at(given.code.routine).name;
    if (const auto problem = call.attempt(table_->tasks[given.code.routine].run))
      throw instruction_error{errc::task_failed, fmt::format("{}: {}", name, *problem), true};
  }

private:
  const worker_setup& setup_;
  loaded_copy code_;
  const regroup_library* table_ = nullptr;
  std::vector<routine> routines_;
  void* state_ = nullptr;
};

} // namespace

std::unique_ptr<loaded_module> open_task_library(const std::string& path, const offer_module& what,
                                                 const unique_fd& copy, const worker_setup& setup) {
  try {
    copy_library_once(path, what, copy);
    return std::make_unique<task_library>(path, copy, setup);
  } catch (const instruction_error&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw instruction_error{is_limit(error) ? errc::out_of_memory : errc::load_failed,
                            fmt::format("{} cannot be loaded: {}", quote(path), explain(error))};
  }
}

} // namespace regroup::runtime
