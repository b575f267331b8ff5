#include "actors/messages.hpp"
#include "actors/served/grants.hpp"
#include "actors/served/request_fields.hpp"
#include "runtime/link/instruction.hpp"
#include "runtime/service/parameters.hpp"

namespace regroup::served {
namespace {

// NOLINTBEGIN(misc-no-recursion): slices nest at most 8 deep
class request_reader : public field_reader<request_reader> {
public:
  request_reader(const frame& from, grants& handles)
      : field_reader{from, largest_request}, handles_{handles}, head_bytes_{from.head.size()} {}

  using field_reader::take;

  void take(chain& to) { to = next<bool>() ? chain::create() : chain{}; }
  void take(kernel& to) { take_routine(to); }
  void take(task_function& to) { take_routine(to); }
  void take(buffer_list& to) { to = next<std::vector<any_buffer>>(); }

  void take(any_buffer& to) {
    const auto id = next<buffer_id>();
    const auto whole = next<bool>() ? take_variable_slice() : whole_of(id);
    to = id.out_of_range ? whole.slice(0, 0).slice(1, 0) : whole.slice(id.offset, id.count);
  }

  void take(variable_size& to) {
    to = next<std::size_t>();
    for (const auto& each : next<std::vector<variable_size::term>>())
      to = std::move(to) + (variable_size{each.parameter} * each.factor);
  }

  void take(scalar& to) {
    const auto type = next<dtype>();
    const auto bits = next<std::uint64_t>();
    if (const auto on_device = next<std::optional<any_buffer>>())
      to = *on_device;
    else if (is_valid(type))
      to = element_from<scalar>(type, std::as_bytes(std::span{&bits, 1}).first(size_of(type)));
    else
      to = value_parameter{bits};
  }

  void take(value& to) {
    const auto type = next<std::optional<dtype>>();
    const auto alignment = next<std::size_t>();
    const auto bytes = std::as_bytes(std::span{take_text()});
    if (!std::has_single_bit(alignment) || alignment > runtime::most_argument_bytes ||
        (type && (!is_valid(*type) || bytes.size() != size_of(*type))))
      throw bad_frame{"a value has a type or an alignment that does not fit it"};
    to = type ? element_from<value>(*type, bytes) : value::from_aligned_bytes(bytes, alignment);
  }

  void take(reduction& to) {
    to = next<op>();
    const bool premultiplied = next<bool>();
    const auto scalars = next<std::optional<std::vector<scalar>>>();
    if (!premultiplied)
      return;
    const premul_sum made{scalars.value_or(std::vector<scalar>{})};
    if (!scalars)
      made.destroy();
    to = made;
  }

  void take(sequence& to) {
    const auto number = next<std::uint64_t>();
    if (next<bool>())
      handles_.define(number, sequence{next<std::vector<sequence::step>>()}, head_bytes_);
    to = number == 0 ? sequence{} : handles_.sequence_of(number);
  }

private:
  template <class Holder>
  static Holder element_from(dtype type, std::span<const std::byte> bytes) {
    return with_type(type, [&](auto element) {
      std::ranges::copy(bytes, std::as_writable_bytes(std::span{&element, 1}).begin());
      return Holder{element};
    });
  }

  any_buffer take_variable_slice() {
    constexpr int deepest = 8;
    if (++depth_ > deepest)
      throw bad_frame{"variable slices are nested too deep"};
    const auto whole = next<any_buffer>();
    --depth_;
    auto offset = next<variable_size>();
    return slice(whole, std::move(offset), next<variable_size>());
  }

  any_buffer whole_of(const buffer_id& id) const {
    if (id.world == 0)
      return {};
    if (id.world == service::parameter_world)
      return buffer_parameter(id.allocation.slot, id.rank, id.type, id.allocation.serial);
    if (auto granted = handles_.buffer_of(id))
      return std::move(*granted);
    const auto world = id.world == service::reply_world ? id.world : service::foreign_world;
    return {{world, {}, 0, service::add_product(id.offset, id.count, 1), id.rank, id.type},
            nullptr};
  }

  void take_routine(detail::routine_handle& to) {
    const auto world = next<std::uint64_t>();
    const auto id = next<runtime::module_id>();
    (*this)(to.index, to.problem);
    if (world == 0)
      return;
    to.code = handles_.code_of(world, id);
    if (!to.code)
      to.code = std::make_shared<detail::loaded_code>(
          detail::loaded_code{service::foreign_world, id, {}});
    else if (to.problem.empty() && to.index >= to.code->routines.size())
      throw bad_frame{"a routine has a number that its code does not have"};
  }

  grants& handles_;
  std::size_t head_bytes_;
  int depth_ = 0;
};

// NOLINTEND(misc-no-recursion)

template <class Request>
void read_as(request_reader& from, const frame& whole, const receiving& how, read_request& to) {
  if (std::same_as<Request, borrow> || (maps_memory<Request> && !how.on_same_machine) ||
      (to.about.device == no_rank ? !world_request<Request> : !device_request<Request>))
    throw bad_frame{"it has sent a request that is not for this receiver"};
  Request request{};
  if constexpr (has_listener<Request>)
    request.listener = how.listener;
  else if constexpr (!std::same_as<Request, borrow>)
    from(request);
  from.finish();
  to.cost = cost_of(request, whole);
  if constexpr (has_options<Request>)
    request.options.chain = how.chain_for(to.about);
  else
    to.about.chain = 0;
  if constexpr (std::same_as<Request, get_device>)
    to.wanted_device = request.rank;
  if constexpr (std::same_as<Request, lease>)
    to.request = caf::make_message(service::export_lease{std::move(request)});
  else
    to.request = caf::make_message(std::move(request));
}

template <class... Requests>
constexpr auto readers_for(detail::type_list<Requests...> /*all*/) {
  return std::array{&read_as<Requests>...};
}

} // namespace

read_request take_request(const frame& from, const receiving& how) {
  static constexpr auto readers = readers_for(all_requests{});
  request_reader reader{from, how.handles};
  read_request read{reader.next<envelope>()};
  const auto number = reader.next<std::size_t>();
  if (number >= readers.size())
    throw bad_frame{"it has sent a request that does not exist"};
  readers.at(number)(reader, from, how, read);
  return read;
}

} // namespace regroup::served
