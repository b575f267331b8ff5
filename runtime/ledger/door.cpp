// Admission: a request is refused here, or becomes an entry with its place in the order.

#include "runtime/ledger/ledger.hpp"

#include <fmt/core.h>

#include <numeric>

namespace regroup::runtime {
namespace {

/// Far above any device, and low enough that sums of sizes cannot overflow.
constexpr std::uint64_t largest_allocation = std::uint64_t{1} << 46U;

/// Ranges that open requests may claim, plus pairs of ranges of which one waits for the other.
constexpr std::size_t largest_order = std::size_t{1} << 23U;

/// The first rank whose in-place outputs exceed `limit`.
std::optional<failure> check_scratch(const job& work, std::uint64_t limit) {
  for (std::size_t member = 0; member < work.ranks.size(); ++member) {
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; i < work.operations.size(); ++i)
      bytes += scratch_bytes(work.part_of(i, member));
    if (bytes > limit)
      return failure{errc::out_of_memory, work.ranks[member],
                     fmt::format("in place, this needs {} bytes of scratch, and scratch_limit is "
                                 "{}: raise it, run out of place, or waive all_or_nothing",
                                 bytes, limit)};
  }
  return std::nullopt;
}

} // namespace

ledger::ledger(const config& settings, std::uint64_t world, command_sink& commands,
               reply_sink& replies)
    : settings_{settings}, commands_{commands}, replies_{replies}, allocations_{world},
      ranks_(static_cast<std::size_t>(settings.ranks)), teams_(1) {
  auto& everyone = teams_[whole_world].ranks;
  everyone.resize(ranks_.size());
  std::iota(everyone.begin(), everyone.end(), 0);
}

void ledger::allocate(const terms& how, rank_id rank, dtype type, std::uint64_t count) {
  auto problem = [&]() -> std::optional<failure> {
    if (auto closed = check_open())
      return closed;
    if (rank < 0 || rank >= settings_.ranks)
      return failure{errc::invalid_argument, rank,
                     fmt::format("rank {} is not in a world of {}", rank, settings_.ranks)};
    if (!is_valid(type))
      return failure{errc::invalid_argument, rank, "type is not an element type"};
    if (count > largest_allocation / size_of(type))
      return failure{errc::out_of_memory, rank,
                     fmt::format("no device holds {} elements of {}", count, name_of(type))};
    return check_ranks({&rank, 1});
  }();
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  const auto slot = allocations_.add(rank, type, count);
  const auto bytes = count * size_of(type);
  draft_.clear();
  draft_.ranks.push_back(rank);
  draft_.operations.push_back({.kind = step_kind::zero, .count = bytes});
  draft_.parts.push_back({.output = {slot, {0, bytes}}});
  admit(how, slot);
}

void ledger::upload(const terms& how, const buffer_id& to, dtype type, payload data) {
  transfer(how, step_kind::upload, to, type, std::move(data));
}

void ledger::download(const terms& how, const buffer_id& from, payload data) {
  transfer(how, step_kind::download, from, from.type, std::move(data));
}

void ledger::transfer(const terms& how, step_kind kind, const buffer_id& buffer, dtype type,
                      payload data) {
  const bool up = kind == step_kind::upload;
  if (auto problem = check_transfer(buffer, {up ? "to" : "from"}, type, data.bytes)) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  draft_.clear();
  draft_.ranks.push_back(buffer.rank);
  draft_.operations.push_back({.kind = kind, .count = data.bytes});
  draft_.parts.push_back(up ? part{.output = region_of(buffer)} : part{.input = region_of(buffer)});
  draft_.payload = std::move(data);
  admit(how);
}

void ledger::collective(const terms& how, team_id team, std::span<const collective_call> calls) {
  auto problem = [&]() -> std::optional<failure> {
    if (auto closed = check_open())
      return closed;
    draft_.clear();
    draft_.team = team;
    draft_.ranks = teams_[team].ranks;
    for (const auto& call : calls) {
      if (auto wrong = add_collective(draft_, call, allocations_))
        return wrong;
    }
    if (auto down = check_ranks(draft_.ranks))
      return down;
    return how.all_or_nothing ? check_scratch(draft_, settings_.scratch_limit) : std::nullopt;
  }();
  if (problem)
    replies_.fail(how.caller, std::move(*problem));
  else
    admit(how);
}

void ledger::forbid(dtype type, std::string reason) {
  forbidden_[type] = std::move(reason);
}

void ledger::close(failure why) {
  if (!closed_)
    closed_ = std::move(why);
}

std::optional<failure> ledger::check_open() const {
  if (closed_)
    return closed_;
  if (entries_.in_use() >= settings_.max_open_requests)
    return failure{
        errc::overloaded, no_rank,
        fmt::format("{} requests are open, which is max_open_requests", entries_.in_use())};
  if (order_.size() >= largest_order)
    return failure{errc::overloaded, no_rank,
                   fmt::format("open requests have {} ranges and overlaps, which is the limit",
                               order_.size())};
  return std::nullopt;
}

std::optional<failure> ledger::check_transfer(const buffer_id& buffer, argument which, dtype type,
                                              std::uint64_t bytes) const {
  if (auto closed = check_open())
    return closed;
  if (auto wrong = allocations_.check(buffer, which))
    return wrong;
  if (type != buffer.type || bytes != region_of(buffer).range.size())
    return failure{errc::invalid_argument, buffer.rank,
                   fmt::format("data has {} bytes of {}, but {} has {} bytes of {}", bytes,
                               name_of(type), which.name, region_of(buffer).range.size(),
                               name_of(buffer.type))};
  if (bytes > settings_.max_staged_bytes)
    return failure{errc::out_of_memory, buffer.rank,
                   fmt::format("{} has {} bytes, and max_staged_bytes is {}: move it in slices",
                               which.name, bytes, settings_.max_staged_bytes)};
  if (bytes > settings_.max_staged_bytes - staged_bytes_)
    return failure{errc::overloaded, buffer.rank,
                   fmt::format("open transfers hold {} bytes, and max_staged_bytes is {}",
                               staged_bytes_, settings_.max_staged_bytes)};
  return check_ranks({&buffer.rank, 1});
}

std::optional<failure> ledger::check_ranks(std::span<const rank_id> ranks) const {
  for (const auto id : ranks) {
    if (rank(id).state == rank_record::phase::down)
      return failure{errc::rank_down, id, rank(id).down_cause};
  }
  return std::nullopt;
}

void ledger::admit(const terms& how, std::uint32_t creates) {
  const auto index = entries_.acquire();
  auto& e = entries_[index];
  static_cast<entry_state&>(e) = {.index = index,
                                  .serial = ++last_serial_,
                                  .at = stage::waiting,
                                  .caller = how.caller,
                                  .all_or_nothing = how.all_or_nothing,
                                  .creates = creates,
                                  .chain = how.chain};
  std::swap(e.job, draft_);
  staged_bytes_ += e.job.payload.bytes;
  e.deadline = deadline_nodes_.insert(deadlines_, how.deadline, index);
  plan_shares(e);
  if (due(how.deadline)) {
    expire(e);
  } else {
    claim_ranges(e);
    join_chain(e);
    if (e.blockers == 0)
      start(e);
  }
  settle();
}

void ledger::plan_shares(entry& e) {
  e.shares.clear();
  for (std::size_t member = 0; member < e.job.ranks.size(); ++member) {
    auto& piece = e.shares.emplace_back(share{.rank = e.job.ranks[member]});
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
      const auto& used = e.job.part_of(i, member);
      if (used.idle())
        continue;
      piece.state = share::phase::unsent;
      ++piece.steps;
      bytes += std::max(used.input.range.size(), used.output.range.size());
      if (e.stages(used))
        piece.needs += scratch_bytes(used);
    }
    e.weight = std::max(e.weight, bytes);
  }
  // Nothing weighs less than 1/256 of its window, which bounds the number in flight too.
  const auto full = e.job.collective() ? collective_window : transfer_window;
  e.weight = std::max(e.weight, full / 256);
  if (e.creates != none)
    e.shares.front().needs = round_up(allocations_[e.creates].bytes(), heap::alignment);
}

void ledger::claim_ranges(entry& e) {
  const auto claim = [&](std::uint32_t member, const region& bytes, access mode) {
    if (bytes.empty())
      return;
    const auto id = order_.claim(e.index, bytes.allocation, bytes.range, mode);
    e.claims.push_back({id, member, mode != access::read});
    e.blockers += order_.blocked(id) ? 1U : 0U;
  };
  for (std::size_t i = 0; i < e.job.operations.size(); ++i) {
    for (std::uint32_t member = 0; member < e.shares.size(); ++member) {
      const auto& used = e.job.part_of(i, member);
      if (used.input == used.output) {
        claim(member, used.output, access::update);
      } else {
        claim(member, used.input, access::read);
        claim(member, used.output, access::write);
      }
    }
  }
}

void ledger::join_chain(entry& e) {
  if (e.chain == 0)
    return;
  const auto [tail, first] = chains_.try_emplace(e.chain, e.index);
  if (first)
    return;
  entries_[std::exchange(tail->second, e.index)].next_in_chain = e.ref();
  ++e.blockers;
}

} // namespace regroup::runtime
