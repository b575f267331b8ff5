#include "runtime/service/sequence_recorder.hpp"

#include "runtime/link/module_file.hpp"

#include <cstring>

namespace regroup::service {
namespace {

using runtime::none;
using runtime::patch;

std::string key_of(const variable_size& size) {
  auto key = fmt::format("({}", size.constant());
  for (const auto& [parameter, factor] : size.terms())
    key += fmt::format(" {}*{}", parameter.index, factor);
  return key + ')';
}

std::string key_of(const any_buffer& buffer) {
  std::string key;
  for (const auto* next = &buffer; next != nullptr;) {
    const auto& id = next->id();
    key += fmt::format("[{} {} {} {} {} {} {}]", id.world, id.allocation.slot, id.allocation.serial,
                       id.offset, id.count, id.rank, name_of(id.type));
    const auto* variable = slice_in(*next);
    key += variable != nullptr ? key_of(variable->offset) + key_of(variable->count) : ",";
    next = variable != nullptr ? &variable->whole : nullptr;
  }
  return key;
}

bool is_parameter(const scalar& given) {
  return !given.on_device() && !is_valid(given.type());
}

template <class T>
void append(std::string& file, std::span<const T> items) {
  file += runtime::text_of(std::as_bytes(items));
}

void append_step(std::string& file, runtime::stored_step head, runtime::byte_view tail,
                 std::span<const patch> patches) {
  head.tail_bytes = static_cast<std::uint32_t>(tail.size());
  head.patches = static_cast<std::uint32_t>(patches.size());
  append<runtime::stored_step>(file, {&head, 1});
  append(file, tail);
  append(file, patches);
}

template <class T>
T read_at(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// Returns where an operand lies in an instruction.
std::size_t offset_of_operand(std::size_t index) {
  return sizeof(runtime::instruction) + (index * sizeof(runtime::operand));
}

} // namespace

sequence_recorder::sequence_recorder(runtime::program_writer& writer, const run_sequence& run)
    : writer_{writer}, draft_{writer.draft()}, run_{run} {
  writer_.trace_into(&trace_);
  made_->buffer_count_ = run.buffers.size();
  made_->value_count_ = run.values.size();
  made_->teams_.emplace_back("", std::vector(writer.team().begin(), writer.team().end()));
}

void sequence_recorder::begin_step(const sequence::step& step, const std::string& team) {
  step_ = &step;
  team_ = team;
  if (std::ranges::none_of(made_->teams_, [&](const auto& each) { return each.first == team; }))
    made_->teams_.emplace_back(team, std::vector(writer_.team().begin(), writer_.team().end()));
}

std::uint32_t sequence_recorder::add_bytes(std::size_t count) {
  made_->arguments_.resize(made_->arguments_.size() + count);
  return narrowed(made_->arguments_.size() - count);
}

std::uint32_t sequence_recorder::add_regions(std::size_t count, dtype type) {
  region_types_.insert(region_types_.end(), count, type);
  made_->regions_.resize(made_->regions_.size() + count);
  return narrowed(made_->regions_.size() - count);
}

patch sequence_recorder::patch_value(patch::target to, std::uint32_t at, std::size_t index) {
  const auto& model = run_.values[index];
  const auto [known, fresh] = known_values_.try_emplace(index);
  if (fresh)
    made_->values_.push_back({index, model, known->second = add_bytes(model.bytes().size())});
  return {to, at, known->second, narrowed(model.bytes().size())};
}

/// Returns the index in `buffers_`, or `none` for a buffer that is fixed.
std::uint32_t sequence_recorder::variable_for(const any_buffer& symbol) {
  if (!is_variable(symbol))
    return none;
  const auto [known, fresh] =
      known_buffers_.try_emplace(key_of(symbol), narrowed(made_->buffers_.size()));
  if (fresh) {
    const auto now = bindings{run_.buffers, run_.values}.bind(symbol);
    made_->buffers_.push_back(
        {&symbol, add_regions(1, now.type), writer_.memory()[now.allocation.slot].kind});
    made_->regions_.back() = runtime::region_of(now);
    whole_ &= now.count != 0;
    note_likeness(made_->buffers_.back());
  }
  return known->second;
}

void sequence_recorder::note_likeness(stored_program::variable_buffer& added) {
  const auto* slice = slice_in(*added.symbol);
  if (slice == nullptr || is_variable(slice->whole))
    return;
  const auto& id = added.symbol->id();
  const auto [first, fresh] = known_slicings_.try_emplace(
      fmt::format("{} {} {}{} {} {}", slice->whole.count(), name_of(id.type), key_of(slice->offset),
                  key_of(slice->count), id.offset, id.count),
      added.region);
  if (fresh)
    return;
  added.like = first->second;
  added.shift = made_->regions_[added.region].range.begin - made_->regions_[added.like].range.begin;
}

void sequence_recorder::add_touch(const stored_program::touch& next) {
  const auto bytes = next.region != none && next.whole ? runtime::region{} : next.bytes;
  if (known_touches_
          .insert(fmt::format("{} {} {} {} {} {} {}", next.member, next.writes, next.region,
                              next.whole, bytes.allocation, bytes.range.begin, bytes.range.end))
          .second)
    made_->touches_.push_back(next);
}

/// An operand that is a number is null.
sequence_recorder::patches&
sequence_recorder::note_instruction(std::span<const any_buffer* const> operands) {
  const auto& run = *draft_.program;
  const auto& step = run.steps.back();
  auto& own = patches_[run.steps.size() - 1];
  std::vector<std::uint32_t> variables(operands.size(), none);
  for (std::uint32_t i = 0; i < operands.size(); ++i) {
    variables[i] = operands[i] != nullptr ? variable_for(*operands[i]) : none;
    if (variables[i] == none)
      continue;
    const auto written = read_at<runtime::operand>(&run.code[step.at + offset_of_operand(i)]);
    own.push_back(
        {patch::target::operand, i, made_->buffers_[variables[i]].region, written.position});
  }
  for (auto [member, bytes, writes, operand, whole] : std::exchange(trace_.touches, {})) {
    auto* variable = variables[operand] != none ? &made_->buffers_[variables[operand]] : nullptr;
    if (variable != nullptr && !whole) {
      const auto base = made_->regions_[variable->region].range.begin;
      bytes.range = {bytes.range.begin - base, bytes.range.end - base};
      variable->least_bytes = std::max(variable->least_bytes, bytes.range.end);
    }
    add_touch({member, writes, variable != nullptr ? variable->region : none, whole, bytes});
  }
  steps_seen_ = run.steps.size();
  return own;
}

void sequence_recorder::note_routine(std::span<const argument> arguments,
                                     std::span<const any_buffer* const> buffers) {
  auto& own = note_instruction(buffers);
  const auto offsets = std::exchange(trace_.value_offsets, {});
  for (auto offset = offsets.begin(); const auto& each : arguments) {
    if (const auto* parameter = std::get_if<value_parameter>(&each))
      own.push_back(patch_value(patch::target::arguments, *offset, parameter->index));
    offset += std::holds_alternative<buffer_argument>(each) ? 0 : 1;
  }
  const auto* kernel = std::get_if<launch>(step_);
  if (kernel == nullptr || kernel->variable_grid.empty())
    return;
  constexpr std::uint32_t bytes = sizeof(runtime::launch_shape::grid);
  auto key = fmt::format("{} {}", kernel->grid.y, kernel->grid.z);
  for (const auto& each : kernel->variable_grid)
    key += key_of(each);
  const auto [known, fresh] = known_grids_.try_emplace(key);
  if (fresh)
    made_->grids_.push_back({kernel, known->second = add_bytes(bytes)});
  own.push_back({patch::target::grid, 0, known->second, bytes});
}

void sequence_recorder::note_built_in(const scalar* by,
                                      std::initializer_list<const any_buffer*> buffers) {
  std::vector<const any_buffer*> operands{buffers};
  if (by != nullptr)
    operands.insert(operands.begin(), by->on_device() ? &by->on_device().value() : nullptr);
  auto key = std::to_string(step_->index());
  bool varies = false;
  for (const auto* each : operands) {
    key += each != nullptr ? key_of(*each) : "";
    varies |= each != nullptr && variable_for(*each) != none;
  }
  if (varies && known_steps_.try_emplace(key).second)
    made_->reread_.push_back(step_);
  // Even a step that has nothing to do refuses a value of another type.
  const auto scalar_patch = by != nullptr && is_parameter(*by)
                                ? std::optional{patch_value(patch::target::scalar, 0, by->bits())}
                                : std::nullopt;
  if (draft_.program->steps.size() == steps_seen_)
    return;
  if (auto& own = note_instruction(operands); scalar_patch)
    own.push_back(*scalar_patch);
}

void sequence_recorder::note_collective(const collective_operands& given) {
  const auto index = draft_.operations.size() - 1;
  const auto& what = draft_.operations.back();
  // Rather than compare all that a trip or an all_to_all_v has, take none for the same as another.
  const bool unique = has_trips() || what.kind == runtime::work_kind::all_to_all_v;
  auto key = fmt::format("{} {} {} {} {:d} {} {}:{}", step_->index(), unique ? index : 0, what.root,
                         what.peer, what.scaled, given.inputs.size(), team_.size(), team_);
  bool varies = has_trips();
  const auto add_buffer = [&](const any_buffer& each) {
    key += key_of(each);
    varies |= variable_for(each) != none;
  };
  std::ranges::for_each(given.inputs, add_buffer);
  std::ranges::for_each(given.outputs, add_buffer);
  for (const auto& each : given.factors) {
    key += fmt::format("<{} {}>", static_cast<int>(each.type()), each.bits());
    varies |= is_parameter(each);
    if (const auto& buffer = each.on_device())
      add_buffer(*buffer);
  }

  auto& own = variable_operations_.emplace_back(none);
  if (varies) {
    const auto [known, fresh] = known_steps_.try_emplace(key, narrowed(made_->operations_.size()));
    own = known->second;
    if (const auto members = draft_.io_of(index).size(); fresh) {
      made_->reread_.push_back(step_);
      made_->operations_.push_back(
          {add_regions(3 * members, dtype::u8), add_bytes(16 + (8 * members))});
    }
  }
  for (const auto& [member, bytes, writes, operand, whole] : std::exchange(trace_.touches, {})) {
    const auto region = varies ? made_->operations_[own].region + operand : none;
    if (varies)
      made_->regions_[region] = bytes;
    add_touch({member, writes, region, whole, bytes});
  }
  steps_seen_ = draft_.program->steps.size();
}

void sequence_recorder::settle_touches() {
  std::set<std::uint32_t> unsettled;
  for (const auto& each : made_->regions_)
    unsettled.insert(each.allocation);
  runtime::footprint sum;
  for (const auto& each : made_->touches_) {
    if (each.region != none || unsettled.contains(each.bytes.allocation))
      made_->unsettled_touches_.push_back(each);
    else
      sum.note(each.member, each.bytes, each.writes);
  }
  sum.append_uses(made_->settled_uses_);
}

sequence_recorder::patches sequence_recorder::pointed_into_share(patches all) {
  auto& [operands, arguments] = share_.source;
  for (auto& each : all) {
    if (each.takes_operand()) {
      const auto [known, fresh] =
          share_.known_regions.try_emplace(each.from, narrowed(operands.size()));
      if (fresh)
        operands.push_back({each.from, region_types_[each.from]});
      each.from = known->second;
      continue;
    }
    const auto [known, fresh] =
        share_.known_bytes.try_emplace({each.from, each.bytes}, share_.argument_bytes);
    if (fresh) {
      if (arguments.empty() || arguments.back().end != each.from)
        arguments.push_back({each.from, each.from});
      arguments.back().end += each.bytes;
      share_.argument_bytes += each.bytes;
    }
    each.from = known->second;
  }
  return all;
}

/// What is variable lies nowhere in the file, since this run's buffers may soon be gone.
void sequence_recorder::store_instruction(runtime::stored_step head, std::size_t step,
                                          std::string& file) {
  const auto& where = draft_.program->steps[step];
  const auto code = std::span{draft_.program->code}.subspan(where.at, where.bytes);
  std::vector tail(code.begin(), code.end());
  for (const auto& each : patches_[step]) {
    if (each.to != patch::target::operand)
      continue;
    auto blank = read_at<runtime::operand>(&tail[offset_of_operand(each.at)]);
    blank.at = {0, blank.count};
    std::memcpy(&tail[offset_of_operand(each.at)], &blank, sizeof blank);
  }
  head.item.what.kind = runtime::work_kind::instruction;
  append_step(file, head, tail, pointed_into_share(patches_[step]));
}

void sequence_recorder::store_collective(runtime::stored_step head, std::uint32_t operation,
                                         std::uint32_t member, std::string& file) {
  const auto position = narrowed(draft_.position_in(operation, member));
  const auto& used = draft_.io_of(operation, position);
  head.item.what = draft_.operations[operation];
  patches own;
  if (const auto variable = variable_operations_[operation]; variable == none) {
    head.item.input = writer_.memory().place_of(used.input);
    head.item.output = writer_.memory().place_of(used.output);
    head.item.factor = writer_.memory().place_of(used.factor);
    head.item.factor_bits = used.factor_bits;
  } else {
    using enum patch::target;
    const auto [first, at] = made_->operations_[variable];
    own = {{count, 0, at, 8},
           {fingerprint, 0, at + 8, 8},
           {factor_bits, 0, at + 16 + (8 * position), 8}};
    for (auto region = first + (3 * position); const auto side : {input, output, factor})
      own.push_back({side, 0, region++});
  }
  std::vector<std::uint64_t> counts;
  draft_.list_counts(operation, position, counts);
  append_step(file, head, std::as_bytes(std::span{counts}), pointed_into_share(std::move(own)));
}

void sequence_recorder::store_phase(const runtime::program::phase_plan& plan, std::size_t first,
                                    std::string& file) {
  const auto& run = *draft_.program;
  runtime::stored_step head{.part = narrowed(made_->phases_.size())};
  head.item.comm.number = plan.communicates ? 1 : 0;
  head.item.in_order = true;
  auto& stored = made_->phases_.emplace_back(runtime::stored_phase{plan});
  if (has_trips() && plan.communicates) {
    stored.operation = variable_operations_[run.steps[first].at];
    return;
  }
  for (std::uint32_t member = 0; member < draft_.ranks.size(); ++member) {
    head.rank = draft_.ranks[member];
    const auto steps = std::span{run.steps}.first(plan.end).subspan(first);
    const auto before = file.size();
    for (auto number = first; number < plan.end; ++number) {
      if (!draft_.involves(run.steps[number], member))
        continue;
      run.steps[number].member == none ? store_collective(head, run.steps[number].at, member, file)
                                       : store_instruction(head, number, file);
    }
    if (file.size() == before)
      continue;
    auto needs = std::exchange(share_, {});
    stored.shares.push_back({member, run.only_routine(steps, member)});
    stored.shares.back().arguments.resize(needs.argument_bytes);
    fits_ &= needs.argument_bytes <= runtime::most_argument_bytes &&
             needs.source.operands.size() <= runtime::most_operands;
    made_->sources_.push_back(std::move(needs.source));
  }
}

std::unique_ptr<stored_program> sequence_recorder::finish(std::string& file) {
  const auto& run = *draft_.program;
  made_->ranks_ = draft_.ranks;
  made_->user_code_ = run.user_code;
  settle_touches();
  // A rank that is alone copies in place of its collectives, and so makes no trip for them.
  const bool merges = !writer_.one_stream() && !has_trips();
  const std::vector<runtime::program::phase_plan> merged{{narrowed(run.steps.size())}};
  for (std::size_t first = 0; const auto& plan : merges ? merged : run.phases)
    store_phase(plan, std::exchange(first, plan.end), file);
  if (file.empty() || file.size() > runtime::largest_module || !fits_)
    return nullptr;
  return std::move(made_);
}

} // namespace regroup::service
