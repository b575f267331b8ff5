// The door: a request is refused here, or becomes a draft to admit.

#include "runtime/base/names.hpp"
#include "runtime/link/shape.hpp"
#include "runtime/ledger/ledger.hpp"
#include "runtime/ledger/staging.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace regroup::runtime {
namespace {

/// Far above any device, and low enough that sums of sizes cannot overflow.
constexpr std::uint64_t largest_allocation = std::uint64_t{1} << 46U;

/// Ranges that open requests may claim, plus pairs of ranges of which one waits for the other.
constexpr std::size_t largest_order = std::size_t{1} << 23U;

} // namespace

ledger::ledger(const config& settings, std::uint64_t world, command_sink& commands,
               reply_sink& replies)
    : settings_{settings}, commands_{commands}, replies_{replies}, allocations_{world},
      ranks_(static_cast<std::size_t>(settings.ranks)), teams_(1),
      recorder_{settings.flight_records} {
  auto& everyone = teams_[whole_world].ranks;
  everyone.resize(ranks_.size());
  std::iota(everyone.begin(), everyone.end(), 0);
}

void ledger::allocate(const terms& how, rank_id rank, dtype type, std::uint64_t count,
                      memory_kind kind) {
  auto problem = check_allocation(rank, type, count);
  if (!problem)
    problem = check_fits(rank, kind, count * size_of(type));
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  const auto slot = allocations_.add(rank, kind, type, count);
  draft_local(rank, step_kind::zero, {.output = {slot, {0, count * size_of(type)}}});
  draft_.reads = draft_.writes = kind;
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
  draft_local(buffer.rank, kind,
              up ? part{.output = region_of(buffer)} : part{.input = region_of(buffer)});
  (up ? draft_.reads : draft_.writes) = memory_kind::host;
  draft_.payload = std::move(data);
  admit(how);
}

void ledger::copy(const terms& how, const buffer_id& from, const buffer_id& to) {
  if (auto problem = check_copy(from, to)) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  draft_local(to.rank, step_kind::copy, {.input = region_of(from), .output = region_of(to)});
  draft_.reads = allocations_[from.allocation.slot].kind;
  draft_.writes = allocations_[to.allocation.slot].kind;
  admit(how);
}

void ledger::await_buffer(const terms& how, const buffer_id& buffer) {
  auto problem = check_open();
  if (!problem)
    problem = allocations_.check(buffer, {"buffer"}, true);
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  draft_local(buffer.rank, step_kind::await,
              {.input = region_of(buffer), .output = region_of(buffer)});
  admit(how);
}

void ledger::collective(const terms& how, std::string_view team,
                        std::span<const collective_call> calls) {
  auto problem = [&]() -> std::optional<failure> {
    team_id id = none;
    if (auto closed = check_open())
      return closed;
    if (auto unknown = find_team(team, id))
      return unknown;
    if (calls.size() > largest_group)
      return failure{
          errc::invalid_argument, no_rank,
          fmt::format("operations holds {}, and the limit is {}", calls.size(), largest_group)};
    begin_draft(shrinking() ? team_for(id, calls) : id);
    for (const auto& call : calls) {
      if (constexpr std::ptrdiff_t ahead = 3; std::to_address(calls.end()) - &call > ahead) {
        (&call)[ahead].inputs.prefetch();
        (&call)[ahead].outputs.prefetch();
      }
      auto wrong = add_collective(draft_, call, allocations_);
      if (wrong && calls.size() > 1)
        wrong->cause = fmt::format("operations[{}]: {}", &call - calls.data(), wrong->cause);
      if (wrong)
        return wrong;
    }
    if (auto conflict = calls.size() > 1 ? independence_.check(draft_) : std::nullopt)
      return conflict;
    return finish_draft(how);
  }();
  if (problem)
    replies_.fail(how.caller, std::move(*problem));
  else
    admit(how);
}

void ledger::compute(const terms& how, program_call call) {
  auto problem = [&]() -> std::optional<failure> {
    team_id id = none;
    if (auto closed = check_open())
      return closed;
    if (auto unknown = find_team(call.team, id))
      return unknown;
    call.on_team ? begin_draft(id) : draft_.clear();
    draft_.program = used_program_ ? std::move(used_program_) : std::make_unique<program>();
    program_writer writer{draft_, allocations_, teams_[id].ranks, settings_.ranks,
                          engine_ == engine_kind::nccl};
    if (auto wrong = call.write(writer))
      return wrong;
    writer.finish();
    return finish_program(how, call);
  }();
  if (problem) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  auto whole = how;
  whole.may_shrink = false;
  admit(whole);
}

void ledger::load(const terms& how, module_id module, bool compiles,
                  std::shared_ptr<const void> keeper) {
  auto ranks = teams_[whole_world].ranks;
  if (ranks_down_ != settings_.ranks)
    std::erase_if(ranks, [&](rank_id id) { return rank(id).down(); });
  compute(how, {"load", {}, false, std::move(keeper), [&](program_writer& writer) {
                  writer.add_load(module, compiles, ranks);
                  return std::nullopt;
                }});
}

void ledger::await_hardware(const terms& how) {
  if (auto problem = check_open()) {
    replies_.fail(how.caller, std::move(*problem));
    return;
  }
  draft_.clear();
  auto& e = open_entry(how);
  if (!hardware_known_) {
    awaiting_hardware_.push_back(e.ref());
    ++e.blockers;
  }
  enter(e, how);
}

void ledger::know_hardware(const placement& where, std::map<dtype, std::string> irreducible) {
  backend_ = where.backend;
  engine_ = where.engine;
  spares_of_each_ = where.spares;
  kills_lose_memory_ = std::ranges::any_of(where.gpus, &gpu_info::mps);
  irreducible_ = std::move(irreducible);
  hardware_known_ = true;
  for (const auto waiter : std::exchange(awaiting_hardware_, {}))
    unblock(waiter);
  settle();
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
  return check_order_size();
}

std::optional<failure> ledger::check_allocation(rank_id rank, dtype type,
                                                std::uint64_t count) const {
  if (auto closed = check_open())
    return closed;
  if (auto wrong = check_rank_list({&rank, 1}, settings_.ranks))
    return wrong;
  if (!is_valid(type))
    return failure{errc::invalid_argument, rank, "type is not an element type"};
  if (count > largest_allocation / size_of(type))
    return failure{errc::out_of_memory, rank,
                   fmt::format("no device holds {} elements of {}", count, name_of(type))};
  return check_ranks({&rank, 1});
}

std::optional<failure> ledger::check_order_size() const {
  if (order_.size() >= largest_order)
    return failure{errc::overloaded, no_rank,
                   fmt::format("open requests have {} ranges and overlaps, which is the limit",
                               order_.size())};
  return std::nullopt;
}

std::optional<failure> ledger::check_transfer(const buffer_id& buffer, field which, dtype type,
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

std::optional<failure> ledger::check_copy(const buffer_id& from, const buffer_id& to) const {
  for (auto wrong : {check_open(), allocations_.check(from, {"from"}, true),
                     allocations_.check(to, {"to"}, true)}) {
    if (wrong)
      return wrong;
  }
  const auto refuse = [&](std::string cause) {
    return failure{errc::invalid_argument, to.rank, std::move(cause)};
  };
  if (from.rank != to.rank)
    return refuse(fmt::format(
        "from is on rank {}, and to on rank {}: a host buffer is copied within its rank", from.rank,
        to.rank));
  if (from.type != to.type || from.count != to.count)
    return refuse(fmt::format("from has {} of {}, but to has {} of {}", from.count,
                              name_of(from.type), to.count, name_of(to.type)));
  if (overlap(region_of(from), region_of(to)))
    return refuse("from and to overlap");
  return check_ranks({&to.rank, 1});
}

std::optional<failure> ledger::check_ranks(std::span<const rank_id> ranks) const {
  for (const auto id : ranks) {
    if (rank(id).down())
      return failure{errc::rank_down, id, rank(id).down_cause};
  }
  return std::nullopt;
}

std::optional<failure> ledger::check_supported(const job& work) const {
  for (const auto& what : work.operations) {
    if (!irreducible_.empty() && shape_of(what.kind).reduces && !can_reduce(what.type))
      return failure{errc::unsupported, no_rank, irreducible_.at(what.type)};
  }
  return std::nullopt;
}

void ledger::begin_draft(team_id team) {
  draft_.clear();
  draft_.team = team;
  draft_.ranks = teams_[team].ranks;
}

void ledger::draft_local(rank_id rank, step_kind kind, const part& used) {
  draft_.clear();
  draft_.ranks.push_back(rank);
  draft_.operations.push_back(
      {.kind = kind, .count = std::max(used.input.range.size(), used.output.range.size())});
  draft_.parts.push_back(used);
}

/// With `has_scratch`, the draft is a rank's part in a join that has all the scratch it needs.
std::optional<failure> ledger::finish_draft(const terms& how, bool has_scratch) {
  const bool stages = how.all_or_nothing && stage_outputs(draft_, direct());
  if (has_scratch) {
    for (auto& used : draft_.parts)
      used.takes_scratch = false;
  }
  if (auto unsupported = check_supported(draft_))
    return unsupported;
  if (auto down = check_ranks(draft_.ranks); down && !(how.may_shrink && can_shrink(draft_)))
    return down;
  return stages ? check_room(draft_) : std::nullopt;
}

std::optional<failure> ledger::finish_program(const terms& how, program_call& call) {
  auto& made = *draft_.program;
  const bool updates = std::ranges::count(made.uses, access::update, &use::mode) != 0;
  made.name = call.name;
  made.replayable =
      (how.replayable || !made.user_code || made.loads) && (how.all_or_nothing || !updates);
  made.backs_up = made.replayable && updates;
  if (auto unsupported = check_supported(draft_))
    return unsupported;
  if (auto down = check_ranks(draft_.ranks))
    return down;
  if (auto lack = made.backs_up ? check_room(draft_) : std::nullopt)
    return lack;
  if (program_bytes_ > settings_.max_staged_bytes)
    return failure{
        errc::overloaded, no_rank,
        fmt::format("open requests hold {} bytes of arguments, and max_staged_bytes is {}",
                    program_bytes_, settings_.max_staged_bytes)};
  made.keeper = std::move(call.keeper);
  program_bytes_ += made.code.size();
  return std::nullopt;
}

} // namespace regroup::runtime
