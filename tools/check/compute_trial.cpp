#include "tools/check/compute_trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace regroup::check {
namespace {

constexpr std::size_t guard = 19;

/// Narrow floats are computed in f32, and integers where they wrap.
template <class T>
auto widened(T x) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<std::uint64_t>(x);
  else if constexpr (std::is_floating_point_v<T>)
    return x;
  else
    return static_cast<float>(decode(dtype_of<T>, x.bits()));
}

template <class To, class From>
To converted(From x) {
  if constexpr (!std::is_arithmetic_v<From>)
    return converted<To>(widened(x));
  else if constexpr (!std::is_arithmetic_v<To>)
    return To{static_cast<float>(x)};
  else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>)
    return static_cast<To>(std::clamp<long double>(std::trunc(x), std::numeric_limits<To>::min(),
                                                   std::numeric_limits<To>::max()));
  else
    return static_cast<To>(x);
}

template <class T>
T result_of(std::string_view work, T x, T y, T number) {
  if (work == "fill" || work == "copy")
    return work == "fill" ? number : x;
  if (work == "task" || work == "launch")
    return static_cast<T>((3 * widened(x)) + widened(number));
  const volatile auto product = widened(number) * widened(x); // so that it is not fused
  return static_cast<T>(work == "scale" ? product : product + widened(y));
}

} // namespace

std::string to_string(const compute_spec& spec) {
  return fmt::format("{} of {} {} on rank {} to {} on rank {}{}", spec.work, spec.count,
                     name_of(spec.from_type), spec.from_rank, name_of(spec.to_type), spec.to_rank,
                     spec.in_place ? ", in place" : "");
}

compute_trial::compute_trial(const basic_client& world, const code::own_code& code,
                             compute_spec spec, std::mt19937_64& random)
    : world_{&world}, spec_{std::move(spec)},
      from_{make_area(spec_.from_rank, spec_.from_type, random)},
      to_{spec_.in_place ? from_ : make_area(spec_.to_rank, spec_.to_type, random)},
      number_{random_data(spec_.to_type, 1, random)} {
  const auto from = from_.whole.slice(from_.offset, spec_.count);
  const auto to = to_.whole.slice(to_.offset, spec_.count);
  auto number = with_type(spec_.to_type, [&]<class T>(T) { return scalar{number_.as<T>()[0]}; });
  const auto key = static_cast<std::uint32_t>(number.bits());
  if (spec_.device_scalar) {
    const auto held = world.call(allocate{spec_.to_rank, spec_.to_type, 1});
    world.call(upload{held, number_});
    number = held;
  }
  if (spec_.work == "fill")
    step_ = fill{to, number};
  else if (spec_.work == "copy")
    step_ = copy{from, to};
  else if (spec_.work == "cast")
    step_ = cast{from, to};
  else if (spec_.work == "scale")
    step_ = scale{from, number, spec_.in_place ? any_buffer{} : to};
  else if (spec_.work == "axpy")
    step_ = axpy{number, from, to};
  else if (spec_.work == "task")
    step_ = code.mix_task(from, to, key);
  else
    step_ = code.mix_kernel(from, to, key);
}

/// Half of them start where an allocation does.
compute_trial::area compute_trial::make_area(rank_id rank, dtype type,
                                             std::mt19937_64& random) const {
  area made{world_->call(allocate{rank, type, spec_.count + (2 * guard)}),
            random_data(type, spec_.count + (2 * guard), random),
            random() % 2 == 0 ? 0 : random() % guard};
  world_->call(upload{made.whole, made.uploaded});
  return made;
}

std::vector<std::byte> compute_trial::expected() const {
  std::vector<std::byte> bytes{to_.uploaded.bytes().begin(), to_.uploaded.bytes().end()};
  with_type(spec_.to_type, [&]<class To>(To) {
    const auto out = std::span{reinterpret_cast<To*>(bytes.data()) + to_.offset, spec_.count};
    if (spec_.work == "cast") {
      with_type(spec_.from_type, [&]<class From>(From) {
        std::ranges::transform(from_.uploaded.as<From>().subspan(from_.offset, spec_.count),
                               out.begin(), converted<To, From>);
      });
      return;
    }
    for (std::size_t i = 0; i < spec_.count; ++i)
      out[i] = result_of(spec_.work, from_.uploaded.as<To>()[from_.offset + i], out[i],
                         number_.as<To>()[0]);
  });
  return bytes;
}

std::string compute_trial::problem() const {
  const auto due = expected();
  if (const auto wrong = differences(world_->call(download{to_.whole}), {spec_.to_type, due, {}}))
    return fmt::format("{}: {} elements in or round the output are wrong", to_string(spec_), wrong);
  if (!spec_.in_place && !same_bits(world_->call(download{from_.whole}), from_.uploaded))
    return to_string(spec_) + ": the input has changed";
  return {};
}

std::function<result<done>()> submit_step(const basic_client& world, const sequence::step& step,
                                          const options& how) {
  return std::visit(
      [&](auto request) -> std::function<result<done>()> {
        request.options = how;
        return [reply = world.submit(std::move(request))]() -> result<done> {
          const auto outcome = reply.get();
          if (!outcome)
            return outcome.error();
          return static_cast<const done&>(outcome.value());
        };
      },
      step);
}

} // namespace regroup::check
