#include "runtime/service/stored_program.hpp"

#include "runtime/ledger/step_checks.hpp"

namespace regroup::service {
namespace {

using runtime::none;

template <class T>
runtime::byte_view bytes_in(const T& object) {
  return std::as_bytes(std::span{&object, 1});
}

} // namespace

bool stored_program::enlist_teams(runtime::program_writer& to) const {
  return std::ranges::all_of(teams_, [&](const auto& each) {
    return !to.use_team(each.first) && std::ranges::equal(to.team(), each.second);
  });
}

bool stored_program::write(runtime::program_writer& to, const run_sequence& run,
                           const step_reader& read) {
  bindings given{run.buffers, run.values};
  if (run.buffers.size() != buffer_count_ || run.values.size() != value_count_ ||
      !bind_buffers(to.memory(), given) || !bind_values(run, given) ||
      std::ranges::any_of(reread_, [&](const auto* step) { return read(*step).has_value(); }))
    return false;
  take_operations(to.draft(), to.memory());
  find_uses();
  fill_shares(to.memory());
  to.replace_with({module_->id, module_, ranks_, user_code_, phases_, uses_});
  return true;
}

bool stored_program::bind_buffers(const runtime::allocation_table& memory, bindings& given) {
  return std::ranges::all_of(buffers_, [&](const variable_buffer& each) {
    auto& own = regions_[each.region];
    if (each.like != none) {
      const auto [begin, end] = regions_[each.like].range;
      own.range = {begin + each.shift, end + each.shift};
    } else {
      const auto now = given.bind(*each.symbol);
      if (given.problem() || memory.check(now, {}, true) ||
          memory[now.allocation.slot].kind != each.kind)
        return false;
      own = runtime::region_of(now);
    }
    return own.range.size() >= each.least_bytes;
  });
}

bool stored_program::bind_values(const run_sequence& run, bindings& given) {
  for (const auto& [index, model, at] : values_) {
    const auto& now = run.values[index];
    if (now.type() != model.type() || now.bytes().size() != model.bytes().size() ||
        now.alignment() != model.alignment())
      return false;
    put(at, now.bytes());
  }
  return std::ranges::all_of(grids_, [&](const variable_grid& each) {
    const auto sizes = given.bind(each.step->grid, each.step->variable_grid);
    put(each.at, bytes_in(sizes));
    return !given.problem() && runtime::within(sizes, runtime::largest_grid);
  });
}

void stored_program::take_operations(const runtime::job& draft,
                                     const runtime::allocation_table& memory) {
  for (std::size_t i = 0; i < operations_.size(); ++i) {
    auto [region, at] = operations_[i];
    std::uint64_t fingerprint = 0;
    const auto mix = [&](std::uint64_t number) {
      fingerprint = (fingerprint ^ number) * 0x100000001b3U;
    };
    auto next_factor = at + 16;
    for (const auto& own : draft.io_of(i)) {
      for (const auto& side : {own.input, own.output, own.factor}) {
        regions_[region++] = side;
        // A new buffer may have an old one's slot at another address, but never its serial.
        const auto serial = side.empty() ? 0 : memory[side.allocation].serial;
        std::ranges::for_each(std::array{serial, side.range.begin, side.range.end}, mix);
      }
      mix(own.factor_bits);
      put(std::exchange(next_factor, next_factor + 8), bytes_in(own.factor_bits));
    }
    put(at, bytes_in(std::array{draft.operations[i].count, fingerprint}));
  }
}

void stored_program::fill_shares(const runtime::allocation_table& memory) {
  auto source = sources_.begin();
  for (auto& phase : phases_) {
    for (auto& share : phase.shares) {
      share.operands.clear();
      for (const auto [index, type] : source->operands) {
        const auto& bytes = regions_[index];
        share.operands.push_back(
            {memory.place_of(bytes), bytes.range.size() / size_of(type), 0, type});
      }
      auto next = share.arguments.begin();
      for (const auto bytes : source++->arguments)
        next =
            std::ranges::copy(std::span{arguments_}.subspan(bytes.begin, bytes.size()), next).out;
    }
  }
}

void stored_program::find_uses() {
  const bool unsettles = std::ranges::any_of(regions_, [&](const runtime::region& each) {
    return std::ranges::binary_search(settled_uses_, each.allocation, {}, runtime::allocation_of);
  });
  touched_.clear();
  for (const auto& [member, writes, region, whole, bytes] :
       unsettles ? touches_ : unsettled_touches_) {
    auto now = region == none ? bytes : regions_[region];
    if (region != none && !whole)
      now.range = {now.range.begin + bytes.range.begin, now.range.begin + bytes.range.end};
    if (!now.empty())
      touched_.push_back({member, now, writes ? runtime::access::write : runtime::access::read});
  }
  uses_.clear();
  if (!unsettles)
    uses_ = settled_uses_;
  runtime::footprint::sum_up(touched_, uses_);
}

void stored_program::put(std::uint32_t at, runtime::byte_view bytes) {
  std::ranges::copy(bytes, arguments_.begin() + at);
}

} // namespace regroup::service
