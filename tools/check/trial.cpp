// Each collective is written out here from its definition, without the library's table of shapes.

#include "tools/check/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace regroup::check {
namespace {

constexpr std::size_t guard_elements = 19;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) != 0;
}

} // namespace

std::string to_string(const trial_spec& spec) {
  auto text =
      fmt::format("{} of {} {} on {} ranks, {}", spec.collective, spec.count, name_of(spec.type),
                  spec.ranks.size(), spec.in_place ? "in place" : "out of place");
  if (spec.scaled != scaling::none)
    return text + (spec.scaled == scaling::host_scalars ? ", premul_sum by values"
                                                        : ", premul_sum by buffers");
  return reduces(spec.collective) ? fmt::format("{}, {}", text, name_of(spec.reduction)) : text;
}

bool reduces(std::string_view collective) {
  return is_one_of(collective, {"all_reduce", "reduce", "reduce_scatter"});
}

bool runs_in_place(std::string_view collective) {
  return !is_one_of(collective, {"all_to_all", "all_to_all_v", "send_recv"});
}

trial::trial(const basic_client& world, trial_spec spec, std::mt19937_64& random)
    : world_{&world}, spec_{std::move(spec)}, terse_{random() % 2 == 0},
      counts_(spec_.ranks.size(), std::vector<std::size_t>(spec_.ranks.size())) {
  for (auto& row : counts_)
    std::ranges::generate(row, [&] {
      if (spec_.regular)
        return spec_.count;
      return random() % 4 == 0 && spec_.count < 10'000 ? 0 : spec_.count + (random() % 3);
    });
  for (std::size_t member = 0; member < spec_.ranks.size(); ++member)
    lay_out(member, random);

  for (std::size_t member = 0; spec_.scaled != scaling::none && member < members_.size();
       ++member) {
    const auto where = add_area(member, 1, random);
    factors_.push_back(slice(areas_.back().uploaded, where.offset, 1));
    if (spec_.scaled == scaling::device_scalars)
      scalars_.emplace_back(areas_.back().buffer.slice(where.offset, 1));
    else
      with_type(spec_.type, [&]<class T>(T) { scalars_.emplace_back(factors_.back().as<T>()[0]); });
  }

  std::vector<pending<done>> uploads;
  uploads.reserve(areas_.size());
  for (const auto& [buffer, data] : areas_)
    uploads.push_back(world.submit(upload{buffer, data}));
  for (const auto& reply : uploads)
    reply.get().value();
}

std::optional<std::size_t> trial::input_count(std::size_t member) const {
  const auto& name = spec_.collective;
  if (is_one_of(name, {"broadcast", "scatter", "send_recv"}) && member != spec_.root)
    return std::nullopt;
  if (name == "all_to_all_v")
    return std::accumulate(counts_[member].begin(), counts_[member].end(), std::size_t{0});
  return spec_.count *
         (is_one_of(name, {"reduce_scatter", "scatter", "all_to_all"}) ? counts_.size() : 1);
}

std::optional<std::size_t> trial::output_count(std::size_t member) const {
  const auto& name = spec_.collective;
  if ((is_one_of(name, {"reduce", "gather"}) && member != spec_.root) ||
      (name == "send_recv" && member != (spec_.root + 1) % counts_.size()))
    return std::nullopt;
  if (name == "all_to_all_v")
    return std::accumulate(counts_.begin(), counts_.end(), std::size_t{0},
                           [&](std::size_t sum, const auto& row) { return sum + row[member]; });
  return spec_.count *
         (is_one_of(name, {"all_gather", "gather", "all_to_all"}) ? counts_.size() : 1);
}

void trial::lay_out(std::size_t member, std::mt19937_64& random) {
  auto& data = members_.emplace_back();
  const auto in = input_count(member);
  const auto out = output_count(member);
  if (spec_.in_place && in && out) {
    const auto larger = add_area(member, std::max(*in, *out), random);
    const run own{larger.area, larger.offset + (*in == *out ? 0 : member * spec_.count),
                  spec_.count};
    data = *in > *out ? member_data{larger, own} : member_data{own, larger};
    return;
  }
  if (in)
    data.input = add_area(member, *in, random);
  if (out)
    data.output = add_area(member, *out, random);
}

trial::run trial::add_area(std::size_t member, std::size_t count, std::mt19937_64& random) {
  const auto offset = spec_.regular ? 0 : 1 + (2 * (random() % 8));
  const auto size = offset + count + guard_elements;
  // The product of many ranks' random numbers would leave the range of the narrow floats.
  const bool tame = spec_.reduction == op::prod && member >= 4;
  areas_.push_back(
      {world_->call(allocate{spec_.ranks[member], spec_.type, size}),
       random_data(spec_.type, size, random, tame ? magnitudes::one : magnitudes::varied)});
  return {areas_.size() - 1, offset, count};
}

collective trial::request(std::size_t first, std::size_t end) const {
  buffer_list inputs;
  buffer_list outputs;
  for (auto member = first; member < end; ++member) {
    for (const auto& [side, list] :
         {std::pair{&members_[member].input, &inputs}, {&members_[member].output, &outputs}}) {
      if (const auto& where = *side)
        list->push_back(areas_[where->area].buffer.slice(where->offset, where->count));
    }
  }
  const auto& name = spec_.collective;
  if (spec_.in_place && terse_ && reduces(name))
    outputs.clear();
  if (spec_.in_place && terse_ && is_one_of(name, {"broadcast", "all_gather"}))
    inputs.clear();
  const auto input = inputs.empty() ? any_buffer{} : inputs.front();
  const auto output = outputs.empty() ? any_buffer{} : outputs.front();
  const auto root = spec_.ranks[spec_.root];
  const auto own = [&]<class T>(const std::vector<T>& all) {
    return std::vector<T>(all.begin() + static_cast<long>(first),
                          all.begin() + static_cast<long>(end));
  };
  const auto how =
      scalars_.empty() ? reduction{spec_.reduction} : reduction{premul_sum{own(scalars_)}};

  if (name == "all_reduce")
    return all_reduce{inputs, how, outputs};
  if (name == "reduce")
    return reduce{inputs, root, how, output};
  if (name == "reduce_scatter")
    return reduce_scatter{inputs, how, outputs};
  if (name == "broadcast")
    return broadcast{outputs, root, input};
  if (name == "all_gather")
    return all_gather{inputs, outputs};
  if (name == "gather")
    return gather{inputs, root, output};
  if (name == "scatter")
    return scatter{outputs, root, input};
  if (name == "all_to_all")
    return all_to_all{inputs, outputs};
  if (name == "all_to_all_v")
    return all_to_all_v{inputs, outputs, own(counts_)};
  if (name == "send_recv")
    return send_recv{input, output};
  throw std::invalid_argument{"there is no trial of " + name};
}

/// What each rank with an input contributes to this member's output.
std::vector<host_data> trial::sources_of(std::size_t member) const {
  std::vector<host_data> sources;
  for (std::size_t from = 0; from < members_.size(); ++from) {
    const auto& input = members_[from].input;
    if (!input)
      continue;
    auto offset = input->offset;
    auto count = spec_.count;
    if (spec_.collective == "all_to_all_v") {
      for (std::size_t before = 0; before < member; ++before)
        offset += counts_[from][before];
      count = counts_[from][member];
    } else if (is_one_of(spec_.collective, {"reduce_scatter", "scatter", "all_to_all"})) {
      offset += member * count;
    }
    sources.push_back(slice(areas_[input->area].uploaded, offset, count));
  }
  return sources;
}

mistakes trial::inspect_output(std::size_t member, const host_data& actual) const {
  if (reduces(spec_.collective))
    return reduction_mistakes(spec_.reduction, sources_of(member), actual, factors_);
  mistakes found;
  std::size_t offset = 0;
  for (const auto& source : sources_of(member)) {
    if (const auto count = differences(slice(actual, offset, source.count()), source))
      found.add({count, fmt::format("the {} elements from {} are not those that were sent",
                                    source.count(), offset)});
    offset += source.count();
  }
  return found;
}

mistakes trial::inspect(bool ran) const {
  mistakes found;
  std::vector<pending<host_data>> downloads;
  downloads.reserve(areas_.size());
  for (const auto& held : areas_)
    downloads.push_back(world_->submit(download{held.buffer}));

  std::vector<run> written(areas_.size());
  std::optional<host_data> first_output;
  for (std::size_t member = 0; ran && member < members_.size(); ++member) {
    const auto& output = members_[member].output;
    if (!output)
      continue;
    written[output->area] = *output;
    const auto actual = slice(downloads[output->area].get().value(), output->offset, output->count);
    const auto wrong = spec_.collective != "all_reduce" || !first_output
                           ? inspect_output(member, first_output.emplace(actual))
                           : mistakes{differences(actual, *first_output),
                                      "its bits are not those of the first rank"};
    if (wrong.count != 0)
      found.add({wrong.count, fmt::format("{}: the output on rank {} is wrong: {}",
                                          to_string(spec_), spec_.ranks[member], wrong.first)});
  }
  for (std::size_t i = 0; i < areas_.size(); ++i) {
    const auto now = downloads[i].get().value();
    const auto& before = areas_[i].uploaded;
    const auto end = written[i].offset + written[i].count;
    if (const auto count =
            differences(slice(now, 0, written[i].offset), slice(before, 0, written[i].offset)) +
            differences(slice(now, end, now.count() - end), slice(before, end, now.count() - end)))
      found.add({count, fmt::format("{}: elements that are no output have changed on rank {}",
                                    to_string(spec_), areas_[i].buffer.rank())});
  }
  return found;
}

} // namespace regroup::check
