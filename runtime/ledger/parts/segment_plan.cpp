#include "runtime/ledger/parts/segment_plan.hpp"

#include "runtime/ledger/records/staging.hpp"
#include "runtime/link/shape.hpp"

namespace regroup::runtime {

void segment_plan::plan_collective(const entry& e) {
  if (planned_ == std::pair{e.serial, e.committed()})
    return;
  const auto [first, end] = e.operations_due();
  plan_collective(e, first, end);
  planned_ = {e.serial, e.committed()};
}

void segment_plan::plan(const entry& e, std::size_t first, std::size_t end, bool commit) {
  clear();
  commit_ = commit;
  if (first == 0)
    scratch_taken_.assign(e.job.ranks.size(), 0);
  for (auto i = first; i < end; ++i) {
    const auto members = e.job.io_of(i).size();
    const auto& form = shape_of(e.job.operations[i].kind);
    if (!form.reduces) {
      add_copies(e, i);
    } else if (form.one_result()) {
      add_reduction(e, i, 0, members);
    } else {
      for (std::size_t member = 0; member < members; ++member)
        add_reduction(e, i, member, member + 1);
    }
  }
}

/// Adds one result for the members [first, end). It is staged once, however many of them want it in
/// place.
void segment_plan::add_reduction(const entry& e, std::size_t operation, std::size_t first,
                                 std::size_t end) {
  const auto& what = e.job.operations[operation];
  const auto io = e.job.io_of(operation);
  const auto bytes = what.count * size_of(what.type);
  const auto start = places_.size();
  const auto take_scratch = [&](std::size_t member) {
    add_place(e.shares[member].memory.scratch() + scratch_taken_[member]);
    scratch_taken_[member] += scratch_bytes(io[member]);
  };

  if (commit_) {
    for (auto member = first; member < end; ++member) {
      if (io[member].takes_scratch)
        take_scratch(member);
    }
    for (auto member = first; member < end; ++member) {
      if (io[member].staged)
        add_place(memory_.place_of(io[member].output));
    }
    add({.bytes = bytes, .sources = 1}, start);
    return;
  }

  for (const auto& source : io)
    add_place(memory_.place_of(source.input) + (first * bytes));
  for (auto member = first; member < end; ++member) {
    if (io[member].takes_scratch)
      take_scratch(member);
    else if (!io[member].staged && !io[member].output.empty())
      add_place(memory_.place_of(io[member].output));
  }
  add({.bytes = bytes,
       .sources = static_cast<std::uint16_t>(io.size()),
       .type = what.type,
       .reduction = what.reduction,
       .scaled = what.scaled},
      start);
  if (what.scaled && places_.size() != start)
    add_factors(io);
}

void segment_plan::add_factors(std::span<const member_io> io) {
  for (const auto& source : io)
    add_place(source.factor.empty() ? place{0, source.factor_bits}
                                    : memory_.place_of(source.factor));
}

/// No copy changes its own sources, so those that are in place need no scratch: they only wait for
/// the commit point, and can be repeated from then on.
void segment_plan::add_copies(const entry& e, std::size_t operation) {
  const auto& what = e.job.operations[operation];
  const auto& form = shape_of(what.kind);
  const auto io = e.job.io_of(operation);
  const bool same_for_all = form.input.size == extent::block;
  const auto size = size_of(what.type);
  received_.assign(io.size(), 0);

  for (std::size_t from = 0; from < io.size(); ++from) {
    if (io[from].input.empty())
      continue;
    auto source = memory_.place_of(io[from].input);
    auto start = places_.size();
    for (std::size_t to = 0; to < io.size(); ++to) {
      if (!form.output.on(what, to))
        continue;
      const auto bytes =
          size * (form.input.size == extent::counted ? e.job.count_between(operation, from, to)
                                                     : what.count);
      if (places_.size() == start)
        add_place(source);
      const auto target = memory_.place_of(io[to].output) + received_[to];
      received_[to] += bytes;
      if (io[to].staged == commit_ && target != source)
        add_place(target);
      if (same_for_all)
        continue;
      add({.bytes = bytes, .sources = 1}, start);
      start = places_.size();
      source.offset += bytes;
    }
    if (same_for_all)
      add({.bytes = size * what.count, .sources = 1}, start);
  }
}

void segment_plan::plan_copy_back(const entry& e, std::size_t member) {
  clear();
  auto scratch = e.shares[member].memory.scratch();
  for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
    const auto& used = e.job.io_of(i, member);
    if (!used.takes_scratch)
      continue;
    add_place(scratch);
    add_place(memory_.place_of(used.output));
    add({.bytes = used.output.range.size(), .sources = 1}, places_.size() - 2);
    scratch.offset += scratch_bytes(used);
  }
}

void segment_plan::plan_local(const entry& e) {
  clear();
  const auto& used = e.job.io.front();
  if (!used.input.empty())
    add_place(memory_.place_of(used.input));
  const auto sources = static_cast<std::uint16_t>(places_.size());
  add_place(memory_.place_of(used.output));
  add({.bytes = used.output.range.size(), .sources = sources}, 0);
}

void segment_plan::clear() {
  items_.clear();
  places_.clear();
  bytes_ = traffic_ = 0;
  planned_ = {};
}

void segment_plan::add(kernels::recipe what, std::size_t first_place) {
  const auto places = places_.size() - first_place;
  if (what.bytes == 0 || places <= what.sources) {
    places_.resize(first_place);
    return;
  }
  what.destinations = static_cast<std::uint16_t>(places - what.sources);
  items_.push_back({what, first_place, bytes_});
  bytes_ += what.bytes;
  traffic_ += what.bytes * places;
}

/// Inside a segment, a cut splits no element, and no cache line of an aligned buffer.
std::uint64_t segment_plan::cut(std::uint32_t slice, std::uint32_t slices) const {
  constexpr std::uint64_t cache_line = 64;
  if (slice == 0 || slice == slices || bytes_ == 0)
    return slice == 0 ? 0 : bytes_;
  const auto even = bytes_ / slices * slice;
  return even - ((even - items_[item_at(even)].begin) % cache_line);
}

std::size_t segment_plan::item_at(std::uint64_t position) const {
  const auto after = std::ranges::upper_bound(items_, position, {}, &item::begin);
  return static_cast<std::size_t>(after - items_.begin()) - 1;
}

std::span<const place> segment_plan::places_of(const item& whole, std::uint64_t offset) {
  const auto& what = whole.what;
  const std::size_t addresses = what.sources + what.destinations;
  const auto places =
      std::span{places_}.subspan(whole.first_place, addresses + (what.scaled ? what.sources : 0));
  if (offset == 0)
    return places;
  shifted_.assign(places.begin(), places.end());
  for (auto& address : std::span{shifted_}.first(addresses))
    address.offset += offset;
  return shifted_;
}

} // namespace regroup::runtime
