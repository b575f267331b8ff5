#pragma once

// Makes a task library of plain C++ functions. It links nothing of regroup's.
//
//   void add(std::span<const float> x, std::span<float> y, int times);
//   REGROUP_TASKS(void, regroup::task_of<add>("add"))
//
// A function's parameters say what it is given:
//
//   std::span<const T>    a buffer that it reads, in the device's memory
//   std::span<T>          a buffer that it writes or updates
//   const regroup_call&   the call, with its stream and communicator
//   State&                the library's state in this worker
//   any other type        a value, which must be trivially copyable
//
// What it returns is added to the reply, and an exception fails the request.

#include <regroup/dtype.hpp>
#include <regroup/task.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <tuple>

namespace regroup {

/// `allowed` promises what `regroup_declaration::capturable` says.
enum class capture : std::uint8_t { forbidden, allowed };

struct declared_task {
  regroup_task task;
  regroup_declaration declaration;
};

namespace detail {

template <class T>
constexpr std::uint32_t declared_type() {
  if constexpr (element<value_type_of<T>>)
    return static_cast<std::uint32_t>(dtype_of<value_type_of<T>>);
  else
    return REGROUP_ANY;
}

/// Hands out a call's arguments in order.
struct argument_cursor {
  const regroup_call& call;
  std::size_t buffers = 0;
  std::size_t bytes = 0;
};

template <class T>
struct task_parameter {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && alignof(T) <= 16,
                "a task's parameter is a span, a plain value, the call or the state");

  static constexpr std::array declared{
      regroup_parameter{REGROUP_VALUE, declared_type<T>(), sizeof(T), alignof(T)}};

  static T take(argument_cursor& from) {
    const auto at = (from.bytes + alignof(T) - 1) / alignof(T) * alignof(T);
    std::array<std::byte, sizeof(T)> copy{};
    std::memcpy(copy.data(), static_cast<const std::byte*>(from.call.arguments) + at, sizeof(T));
    from.bytes = at + sizeof(T);
    return std::bit_cast<T>(copy);
  }
};

template <class T>
struct task_parameter<const T&> : task_parameter<T> {};

template <class T>
struct task_parameter<std::span<T>> {
  static constexpr std::array declared{regroup_parameter{
      std::is_const_v<T> ? std::uint32_t{REGROUP_READS} : std::uint32_t{REGROUP_WRITES},
      declared_type<std::remove_const_t<T>>(), 0, 0}};

  static std::span<T> take(argument_cursor& from) {
    const auto& given = from.call.buffers[from.buffers++];
    return {static_cast<T*>(given.data),
            given.count * size_of(static_cast<dtype>(given.type)) / sizeof(T)};
  }
};

template <class State>
struct task_parameter<State&> {
  static constexpr std::array<regroup_parameter, 0> declared{};

  static State& take(argument_cursor& from) { return *static_cast<State*>(from.call.state); }
};

template <>
struct task_parameter<const regroup_call&> {
  static constexpr std::array<regroup_parameter, 0> declared{};

  static const regroup_call& take(argument_cursor& from) { return from.call; }
};

template <class Result, class... Parameters>
struct task_signature {
  template <class State>
  static constexpr bool fits =
      (... && (!std::is_lvalue_reference_v<Parameters> ||
               std::is_const_v<std::remove_reference_t<Parameters>> ||
               std::is_same_v<std::remove_reference_t<Parameters>, State>));

  static constexpr auto parameters = [] {
    std::array<regroup_parameter, (0 + ... + task_parameter<Parameters>::declared.size())> all{};
    [[maybe_unused]] auto next = all.begin();
    ((next = std::ranges::copy(task_parameter<Parameters>::declared, next).out), ...);
    return all;
  }();

  template <auto Function>
  static int run(const regroup_call* call) {
    [[maybe_unused]] argument_cursor from{*call};
    // Only braces take the arguments from left to right.
    const std::tuple<decltype(task_parameter<Parameters>::take(from))...> given{
        task_parameter<Parameters>::take(from)...};
    if constexpr (std::is_void_v<Result>) {
      std::apply(Function, given);
    } else {
      static_assert(std::is_trivially_copyable_v<Result>,
                    "a task returns a plain value, or nothing");
      const auto result = std::apply(Function, given);
      call->reply(call, &result, sizeof result);
    }
    return 0;
  }
};

template <class Result, class... Parameters>
task_signature<Result, Parameters...> signature_of(Result (*)(Parameters...));

template <class Signature>
struct typed_task : declared_task {};

/// Owns the tables of a library.
template <class State, std::size_t Count>
struct task_tables {
  static int set_up([[maybe_unused]] const regroup_call* call, [[maybe_unused]] void** state) {
    if constexpr (std::is_constructible_v<State, const regroup_call&>)
      *state = new State(*call);
    else if constexpr (!std::is_void_v<State>)
      *state = new State();
    return 0;
  }

  static void tear_down([[maybe_unused]] void* state) {
    if constexpr (!std::is_void_v<State>)
      delete static_cast<State*>(state);
  }

  std::array<regroup_task, Count> tasks;
  std::array<regroup_declaration, Count> declared;
};

template <class State, class... Signatures>
constexpr auto tables_of(const typed_task<Signatures>&... all) {
  static_assert((... && Signatures::template fits<State>), "a task takes another library's state");
  return task_tables<State, sizeof...(all)>{{all.task...}, {all.declaration...}};
}

} // namespace detail

template <auto Function>
constexpr auto task_of(const char* name, capture in_graphs = capture::forbidden) {
  using signature = decltype(detail::signature_of(Function));
  return detail::typed_task<signature>{
      {{name, signature::template run<Function>},
       {name, signature::parameters.data(), signature::parameters.size(),
        in_graphs == capture::allowed ? 1U : 0U}}};
}

} // namespace regroup

/// Defines the library, outside any namespace. Unless `State` is void, each worker makes one, from
/// the `regroup_call` of `set_up` if it has such a constructor.
#define REGROUP_TASKS(State, ...)                                                                  \
  static constexpr auto regroup_task_tables = ::regroup::detail::tables_of<State>(__VA_ARGS__);    \
  const regroup_library* regroup_tasks() {                                                         \
    using tables = decltype(regroup_task_tables);                                                  \
    static constexpr regroup_library library{                                                      \
        REGROUP_TASK_VERSION, regroup_task_tables.tasks.data(), regroup_task_tables.tasks.size(),  \
        tables::set_up, tables::tear_down};                                                        \
    return &library;                                                                               \
  }                                                                                                \
  const regroup_declarations* regroup_task_declarations() {                                        \
    static constexpr regroup_declarations all{REGROUP_DECLARATIONS_VERSION,                        \
                                              regroup_task_tables.declared.data(),                 \
                                              regroup_task_tables.declared.size()};                \
    return &all;                                                                                   \
  }
