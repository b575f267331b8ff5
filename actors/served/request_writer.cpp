#include "actors/served/held_handles.hpp"
#include "actors/served/request_fields.hpp"
#include "runtime/service/loaded_code.hpp"
#include "runtime/service/parameters.hpp"

#include <filesystem>

namespace regroup::served {
namespace {

// NOLINTBEGIN(misc-no-recursion): slices nest at most 8 deep
class request_writer : public field_writer<request_writer> {
public:
  explicit request_writer(const sending& how)
      : field_writer{frame_kind::request, largest_request, how.clock_offset},
        handles_{how.handles} {}

  const sequence& defined() const { return defined_; }

  using field_writer::put;

  void put(const chain& from) { put(static_cast<bool>(from)); }
  void put(const kernel& from) { put_routine(from); }
  void put(const task_function& from) { put_routine(from); }
  void put(const variable_size& from) { (*this)(from.constant(), from.terms()); }
  void put(const scalar& from) { (*this)(from.type(), from.bits(), from.on_device()); }

  void put(const any_buffer& from) {
    const auto* variable = service::slice_in(from);
    (*this)(from.id(), variable != nullptr);
    if (variable != nullptr)
      (*this)(variable->whole, variable->offset, variable->count);
  }

  void put(const value& from) {
    (*this)(from.type(), from.alignment());
    put_text({reinterpret_cast<const char*>(from.bytes().data()), from.bytes().size()});
  }

  void put(const reduction& from) {
    (*this)(from.plain(), from.premultiplied(), from.scalars() != nullptr);
    if (from.scalars() != nullptr)
      put(*from.scalars());
  }

  void put(const sequence& from) {
    const auto [number, is_new] = handles_.number_for(from);
    (*this)(number, is_new);
    if (is_new)
      put(*(defined_ = from).steps());
  }

private:
  void put_routine(const detail::routine_handle& from) {
    (*this)(from.code ? from.code->world : 0, from.code ? from.code->id : 0, from.index,
            from.problem);
  }

  held_handles& handles_;
  sequence defined_;
};

// NOLINTEND(misc-no-recursion)

/// A request that waits in a queue, or at a server that is stopped, must not start late.
template <class Request>
time_point settle_deadline(Request& request, const sending& how) {
  const auto after = [&](duration limit) {
    return runtime::later(how.now, std::max(limit, duration{}));
  };
  if constexpr (has_options<Request>) {
    const auto& [timeout, deadline] = std::tie(request.options.timeout, request.options.deadline);
    if (timeout || !deadline)
      deadline =
          std::min(deadline.value_or(runtime::never), after(timeout.value_or(how.world.timeout)));
    return *deadline;
  } else if constexpr (std::same_as<Request, shutdown>) {
    return runtime::later(after(request.grace), how.world.timeout);
  } else if constexpr (requires { request.timeout; } && !std::same_as<Request, create_barrier>) {
    return after(request.timeout.value_or(how.world.timeout));
  } else {
    return after(how.world.timeout);
  }
}

template <class Request>
std::optional<failure> check_sendable(const Request& request, const sending& how) {
  if constexpr (std::same_as<Request, borrow>) {
    return failure{
        errc::unsupported, request.rank,
        "a served world cannot reach this process's memory: allocate a buffer and lease it"};
  } else if constexpr (maps_memory<Request>) {
    if (!how.on_same_machine)
      return failure{errc::unsupported, no_rank,
                     "memory is shared only through the server's socket: upload and download"};
  } else if constexpr (std::same_as<Request, upload>) {
    if (request.data.bytes().size() > how.world.max_staged_bytes)
      return failure{errc::out_of_memory, request.to.rank(),
                     fmt::format("the upload has {} bytes, and max_staged_bytes is {}",
                                 request.data.bytes().size(), how.world.max_staged_bytes)};
  }
  return std::nullopt;
}

template <class Request>
written_request write_as(caf::message& message, sending& how) {
  auto& request = message.get_mutable_as<Request>(0);
  written_request written{.deadline = settle_deadline(request, how),
                          .refusal = check_sendable(request, how)};
  if constexpr (has_options<Request>)
    written.chain = request.options.chain;
  if (written.refusal)
    return written;
  // The server has a working directory of its own.
  if constexpr (requires { request.path; }) {
    const bool for_nodes = how.world.on_nodes && std::same_as<Request, load_library>;
    if (std::error_code gone; how.on_same_machine && !for_nodes && !request.path.empty())
      request.path = std::filesystem::current_path(gone) / request.path;
  }
  how.about.chain = written.chain.id();
  how.about.broken_by = written.chain.broken_by();
  try {
    request_writer to{how};
    to(how.about, all_requests::index_of<Request>());
    if constexpr (!has_listener<Request> && !std::same_as<Request, borrow>)
      to(request);
    written.made = to.finish();
    written.defines = to.defined();
    written.cost = cost_of(request, written.made);
  } catch (const bad_frame& problem) {
    written.refusal = {errc::invalid_argument, no_rank,
                       fmt::format("the request cannot be sent: {}", problem.what())};
  }
  return written;
}

template <class... Requests>
written_request write_any(caf::message& message, sending& how,
                          detail::type_list<Requests...> /*all*/) {
  written_request (*write)(caf::message&, sending&) = nullptr;
  const bool known =
      ((message.match_elements<Requests>() && (write = &write_as<Requests>, true)) || ...);
  if (!known)
    return {.refusal = failure{errc::invalid_argument, no_rank, "the message is no request"}};
  return write(message, how);
}

} // namespace

written_request write_request(caf::message& request, sending how) {
  return write_any(request, how, all_requests{});
}

} // namespace regroup::served
