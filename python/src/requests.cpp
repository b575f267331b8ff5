// From Python's objects to requests and settings.

#include "python/src/conversions.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace regroup::python {
namespace {

/// Says what a field must be.
struct misfit : std::runtime_error {
  using runtime_error::runtime_error;
};

template <class T>
T take(nb::handle from, const char* expected) {
  T value{};
  if (!nb::try_cast(from, value))
    throw misfit{std::string{"must be "} + expected + ", not " + nb::repr(from).c_str()};
  return value;
}

/// Each overload of `into` reads one type. They are members so that all can call each other.
struct reader {
  template <std::integral T>
  static void into(nb::handle from, T& to) {
    to = take<T>(from, std::same_as<T, bool> ? "True or False" : "a whole number in its range");
  }

  static void into(nb::handle from, duration& to) {
    constexpr double century = 3e9;
    const auto seconds = take<double>(from, "a number of seconds");
    if (std::isnan(seconds))
      throw misfit{"must be a number of seconds, not nan"};
    to = std::chrono::round<duration>(
        std::chrono::duration<double>{std::clamp(seconds, -century, century)});
  }

  static void into(nb::handle from, time_point& to) { to = time_point{as<duration>(from)}; }

  static void into(nb::handle from, std::string& to) {
    const auto text =
        nb::isinstance<nb::str>(from)
            ? nb::steal(PyUnicode_AsEncodedString(from.ptr(), "utf-8", "surrogateescape"))
            : nb::borrow(from);
    if (!text)
      throw nb::python_error{};
    const auto bytes = take<nb::bytes>(text, "a str or bytes");
    to.assign(bytes.c_str(), bytes.size());
  }

  template <class Enum>
    requires std::is_enum_v<Enum>
  static void into(nb::handle from, Enum& to) {
    if constexpr (requires { name_of(to); }) {
      const auto wanted = as<std::string>(from);
      std::string choices;
      for (std::uint8_t i = std::same_as<Enum, errc> ? 1 : 0; name_of(Enum{i}) != "unknown"; ++i) {
        to = Enum{i};
        if (name_of(to) == wanted)
          return;
        (choices += choices.empty() ? "must be one of " : ", ") += name_of(to);
      }
      throw misfit{choices + ", not " + nb::repr(from).c_str()};
    } else {
      to = Enum{as<std::uint8_t>(from)};
    }
  }

  static void into(nb::handle from, priority& to) {
    const auto wanted = as<std::string>(from);
    if (wanted != "normal" && wanted != "high")
      throw misfit{std::string{"must be one of normal, high, not "} + nb::repr(from).c_str()};
    to = wanted == "high" ? priority::high : priority::normal;
  }

  template <class T>
  static void into(nb::handle from, std::optional<T>& to) {
    if (!from.is_none())
      into(from, to.emplace());
  }

  template <class T>
  static void into(nb::handle from, std::vector<T>& to) {
    if (!nb::isinstance<nb::iterable>(from) || nb::isinstance<nb::str>(from))
      throw misfit{std::string{"must be a list, not "} + nb::repr(from).c_str()};
    for (const auto item : from)
      to.push_back(as<T>(item));
  }

  static void into(nb::handle from, any_buffer& to) { to = take<any_buffer>(from, "a Buffer"); }
  static void into(nb::handle from, buffer_list& to) { to = as<std::vector<any_buffer>>(from); }
  static void into(nb::handle from, chain& to) { to = take<chain>(from, "a Chain"); }
  static void into(nb::handle from, kernel& to) { to = take<kernel>(from, "a Kernel"); }
  static void into(nb::handle from, sequence& to) { to = take<sequence>(from, "a Sequence"); }
  static void into(nb::handle from, task_function& to) { to = take<task_function>(from, "a Task"); }

  static void into(nb::handle from, element_range& to) {
    to = {as<std::size_t>(from[0]), as<std::size_t>(from[1])};
  }

  static void into(nb::handle from, dimensions& to) {
    auto sizes = nb::isinstance<nb::iterable>(from) ? as<std::vector<std::size_t>>(from)
                                                    : std::vector{as<std::size_t>(from)};
    if (sizes.size() > 3)
      throw misfit{"must have at most three sizes"};
    sizes.resize(3, 1);
    to = {sizes[0], sizes[1], sizes[2]};
  }

  static void into(nb::handle from, reduction& to) {
    to = nb::isinstance<premul_sum>(from) ? reduction{nb::cast<premul_sum&>(from)} : as<op>(from);
  }

  /// A number comes in a pair behind its type.
  static void into(nb::handle from, scalar& to) {
    if (nb::isinstance<value_parameter>(from)) {
      to = nb::cast<value_parameter>(from);
    } else if (nb::isinstance<any_buffer>(from)) {
      to = as<any_buffer>(from);
    } else {
      to = with_type(as<dtype>(from[0]), [&]<class T>(T) {
        if constexpr (std::integral<T>)
          return scalar{as<T>(from[1])};
        else
          return scalar{static_cast<T>(
              take<std::conditional_t<sizeof(T) == 8, double, float>>(from[1], "a number"))};
      });
    }
  }

  /// Elements come as bytes in a pair behind their type.
  static void into(nb::handle from, host_data& to) {
    const auto bytes = std::make_shared<const std::string>(as<std::string>(from[1]));
    to = {as<dtype>(from[0]), std::as_bytes(std::span{*bytes}), bytes};
  }

  static value to_value(nb::handle from) {
    if (nb::isinstance<nb::bytes>(from)) {
      const auto bytes = as<std::string>(from);
      return value::from_bytes(std::as_bytes(std::span{bytes}));
    }
    const auto element = as<host_data>(from);
    return with_type(element.type(), [&]<class T>(T) { return value{element.as<T>().front()}; });
  }

  static argument to_argument(nb::handle from) {
    if (nb::isinstance<value_parameter>(from))
      return nb::cast<value_parameter>(from);
    if (!nb::hasattr(from, "usage"))
      return to_value(from);
    using source = buffer_argument::source;
    return buffer_argument{nb::isinstance<any_buffer>(from[0]) ? source{as<any_buffer>(from[0])}
                                                               : source{as<buffer_list>(from[0])},
                           as<usage>(from[1]), as<buffer_argument::range_list>(from[2])};
  }

  template <class... Requests>
  static void into(nb::handle from, std::variant<Requests...>& to) {
    if (!nb::isinstance<nb::tuple>(from) || nb::len(from) != 2)
      throw misfit{std::string{"must hold steps, not "} + nb::repr(from).c_str()};
    const auto name = as<std::string>(from[0]);
    const auto fits = [&]<class Request>(std::type_identity<Request>) {
      if (detail::request_names[request_number<Request>] != name)
        return false;
      into(from[1], to.template emplace<Request>());
      return true;
    };
    if (!(fits(std::type_identity<Requests>{}) || ...))
      throw misfit{"cannot hold " + name};
  }

  template <class Struct>
    requires std::is_aggregate_v<Struct>
  static void into(nb::handle from, Struct& to) {
    for (const auto [key, given] : take<nb::dict>(from, "a dict")) {
      const auto name = as<std::string>(key);
      try {
        if (!given.is_none() && !into_field(name, given, to))
          throw misfit{"is no argument here"};
      } catch (const misfit& problem) {
        throw misfit{(name == "options" ? "" : name + ' ') + problem.what()};
      }
    }
  }

  template <class Struct>
  // NOLINTNEXTLINE(readability-function-*): this is a table
  static bool into_field([[maybe_unused]] std::string_view name, [[maybe_unused]] nb::handle from,
                         [[maybe_unused]] Struct& to) {
#define FIELD(field)                                                                               \
  if constexpr (requires { to.field; }) {                                                          \
    if (name == #field)                                                                            \
      return into(from, to.field), true;                                                           \
  }
    // clang-format off
    // Requests have these.
    FIELD(a) FIELD(actor) FIELD(arguments) FIELD(block) FIELD(buffer) FIELD(buffers)
    FIELD(cooperative) FIELD(count) FIELD(counts) FIELD(data) FIELD(factor) FIELD(flags) FIELD(from)
    FIELD(function) FIELD(grace) FIELD(grid) FIELD(image) FIELD(input) FIELD(inputs) FIELD(kernel)
    FIELD(message) FIELD(name) FIELD(op) FIELD(operation) FIELD(operations) FIELD(options)
    FIELD(output) FIELD(outputs) FIELD(path) FIELD(rank) FIELD(ranks) FIELD(root) FIELD(sequence)
    FIELD(set_up) FIELD(shared_bytes) FIELD(source) FIELD(spares) FIELD(to) FIELD(together)
    FIELD(type) FIELD(usage) FIELD(value) FIELD(values) FIELD(variable_grid) FIELD(writes) FIELD(x)
    FIELD(y) FIELD(lasts) FIELD(restored) FIELD(record_prefix) FIELD(shape)
    // Checkpoints have these too.
    FIELD(dimension) FIELD(layouts) FIELD(names) FIELD(parts) FIELD(pattern) FIELD(prefix)
    FIELD(replace) FIELD(sealed) FIELD(shard_bytes) FIELD(unnamed)
    // Options have these.
    FIELD(all_or_nothing) FIELD(chain) FIELD(deadline) FIELD(may_shrink) FIELD(priority)
    FIELD(replayable) FIELD(tag) FIELD(team) FIELD(timed) FIELD(timeout)
    // A config has these.
    FIELD(arena_idle_limit) FIELD(backend) FIELD(certs) FIELD(device_uuids) FIELD(devices)
    FIELD(engine) FIELD(fence_grace) FIELD(flight_file) FIELD(flight_records)
    FIELD(host_buffer_limit) FIELD(isolation) FIELD(max_open_requests) FIELD(max_replays)
    FIELD(max_restarts) FIELD(max_staged_bytes) FIELD(memory_limit) FIELD(node_timeout) FIELD(nodes)
    FIELD(on_rank_loss) FIELD(recovery) FIELD(restart_window) FIELD(revive_after) FIELD(run_limit)
    FIELD(scratch_limit) FIELD(share_gpus) FIELD(share_over_sockets) FIELD(start_limit)
    FIELD(stop_grace) FIELD(trace_file) FIELD(worker_environment) FIELD(worker_path)
    FIELD(resident_kernel) FIELD(worker_template)
    // Faults and their recipes have these.
    FIELD(at) FIELD(effect) FIELD(error) FIELD(kinds) FIELD(length) FIELD(points) FIELD(seed)
    FIELD(skip) FIELD(stall) FIELD(what)
    if constexpr (std::same_as<Struct, testing::plan_recipe>) { FIELD(faults) }
    return false;
    // clang-format on
#undef FIELD
  }

  template <class T>
  static T as(nb::handle from) {
    if constexpr (std::same_as<T, value>) {
      return to_value(from);
    } else if constexpr (std::same_as<T, argument>) {
      return to_argument(from);
    } else if constexpr (std::same_as<T, variable_size>) {
      if (nb::isinstance<variable_size>(from) || nb::isinstance<value_parameter>(from))
        return nb::cast<variable_size>(from);
      return as<std::size_t>(from);
    } else {
      T made{};
      into(from, made);
      return made;
    }
  }
};

template <class T>
void read_or_raise(nb::handle from, T& to) try {
  reader::into(from, to);
} catch (const misfit& problem) {
  throw nb::type_error(problem.what());
}

} // namespace

void read(nb::handle from, config& to) {
  read_or_raise(from, to);
}
void read(nb::handle from, testing::fault& to) {
  read_or_raise(from, to);
}
void read(nb::handle from, testing::plan_recipe& to) {
  read_or_raise(from, to);
}
void read(nb::handle from, std::string& to) {
  read_or_raise(from, to);
}
void read(nb::handle from, dtype& to) {
  read_or_raise(from, to);
}
void read(nb::handle from, errc& to) {
  read_or_raise(from, to);
}
void read(nb::handle from, std::vector<scalar>& to) {
  read_or_raise(from, to);
}
void read(nb::handle from, std::vector<sequence::step>& to) {
  read_or_raise(from, to);
}

any_request read_request(nb::handle from) {
  any_request request;
  read_or_raise(from, request);
  return request;
}

} // namespace regroup::python
