#include "runtime/worker/task_library.hpp"

#include "runtime/base/names.hpp"
#include "runtime/worker/library_copy.hpp"
#include "runtime/worker/loaded_copy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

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

/// Lays the values out as the fields of a struct. Returns false if a parameter is malformed.
bool declare(routine& to, const regroup_declaration& given) {
  to.declared = true;
  to.capturable = given.capturable != 0;
  std::uint64_t end = 0;
  for (const auto& each : std::span{given.parameters, given.parameter_count}) {
    if (each.kind > REGROUP_WRITES || (each.type >= all_dtypes.size() && each.type != REGROUP_ANY))
      return false;
    auto& made = to.parameters.emplace_back(routine::parameter{0, 0, each.kind, each.type});
    if (each.kind != REGROUP_VALUE)
      continue;
    const auto size = each.type != REGROUP_ANY ? size_of(static_cast<dtype>(each.type)) : 0;
    const std::uint64_t alignment = size != 0 ? size : each.alignment;
    if (!std::has_single_bit(alignment) || alignment > 16)
      return false;
    made.offset = static_cast<std::uint32_t>(round_up(end, alignment));
    made.bytes = size != 0 ? static_cast<std::uint32_t>(size) : each.bytes;
    if (end = std::uint64_t{made.offset} + made.bytes; end > most_argument_bytes)
      return false;
  }
  return true;
}

/// Owns a loaded copy of a task library, and the state that its `set_up` has made.
class task_library final : public loaded_module {
public:
  task_library(const library_text& text, const unique_fd& copy, const worker_setup& setup)
      : setup_{setup}, path_{text.path}, code_{path_, copy, setup.isolation} {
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
    read_declarations();
    surroundings nothing;
    const std::vector aligned(text.set_up.begin(), text.set_up.end());
    open_call first{setup, nothing};
    first.arguments = aligned.data();
    first.argument_bytes = aligned.size();
    if (const auto problem = first.attempt([&](const regroup_call* call) {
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
  instruction_error refuse(std::string_view problem) const {
    return {errc::load_failed, fmt::format("{} {}", quote(path_), problem)};
  }

  void read_declarations() {
    const auto entry = reinterpret_cast<decltype(&regroup_task_declarations)>(
        code_.find("regroup_task_declarations"));
    const auto* all = entry != nullptr ? entry() : nullptr;
    if (all == nullptr)
      return;
    if (all->version < 1 || all->version > REGROUP_DECLARATIONS_VERSION)
      throw refuse(fmt::format("has version {} of declarations, and this worker has {}",
                               all->version, REGROUP_DECLARATIONS_VERSION));
    for (const auto& each : std::span{all->tasks, all->task_count}) {
      const std::string name = each.name != nullptr ? each.name : "";
      const auto own = std::ranges::find(routines_, name, &routine::name);
      if (own == routines_.end() || own->declared)
        throw refuse(fmt::format("declares {} twice, or has no such task", quote(name)));
      if (!declare(*own, each))
        throw refuse(fmt::format("declares a parameter of {} whose kind, type, size or alignment "
                                 "cannot be",
                                 quote(name)));
    }
  }

  const worker_setup& setup_;
  std::string path_;
  loaded_copy code_;
  const regroup_library* table_ = nullptr;
  std::vector<routine> routines_;
  void* state_ = nullptr;
};

} // namespace

std::unique_ptr<loaded_module> open_task_library(const library_text& text, const offer_module& what,
                                                 const unique_fd& copy, const worker_setup& setup) {
  try {
    copy_library_once(text.path, what, copy);
    return std::make_unique<task_library>(text, copy, setup);
  } catch (const instruction_error&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw instruction_error{
        is_limit(error) ? errc::out_of_memory : errc::load_failed,
        fmt::format("{} cannot be loaded: {}", quote(text.path), explain(error))};
  }
}

} // namespace regroup::runtime
