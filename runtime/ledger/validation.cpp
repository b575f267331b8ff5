#include "runtime/ledger/validation.hpp"

#include "runtime/base/names.hpp"
#include "runtime/ledger/records/staging.hpp"
#include "runtime/link/shape.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

/// This is far above any device, and low enough that sums of sizes cannot overflow.
constexpr std::uint64_t largest_allocation = std::uint64_t{1} << 46U;

/// This bounds the ranges that open requests claim, plus the pairs in which one waits for the
/// other.
constexpr std::size_t most_claims = std::size_t{1} << 23U;

} // namespace

void validator::close(std::optional<failure> why) {
  if (!closed_ || !why)
    closed_ = std::move(why);
}

std::optional<failure> validator::draft_allocation(rank_id rank, dtype type, std::uint64_t count,
                                                   memory_kind kind, bool own_arena) {
  if (auto wrong = check_allocation(rank, type, count))
    return wrong;
  if (auto lack = memory_.check_fits(rank, kind, count * size_of(type)))
    return lack;
  const auto slot = allocations_.add(rank, kind, type, count, own_arena);
  draft_on_rank(request_kind::allocate, work_kind::zero, rank,
                {.output = {slot, {0, count * size_of(type)}}});
  draft_.reads = draft_.writes = kind;
  return std::nullopt;
}

std::optional<failure> validator::draft_borrow(rank_id rank, dtype type, std::uint64_t count,
                                               std::uint64_t address) {
  if (auto wrong = check_allocation(rank, type, count))
    return wrong;
  const auto bytes = count * size_of(type);
  if ((address == 0 && count != 0) || address % size_of(type) != 0 ||
      address > ~std::uint64_t{0} - bytes)
    return invalid(rank, "memory is null, or not aligned for {}", name_of(type));
  if (allocations_.overlaps_borrowed({address, address + bytes}))
    return failure{errc::already_exists, rank,
                   "memory overlaps some that is borrowed, and has not been given back"};
  const auto slot = allocations_.add_borrowed(rank, type, count, address);
  draft_on_rank(request_kind::borrow, work_kind::lease, rank, {.output = {slot, {0, bytes}}});
  return std::nullopt;
}

std::optional<failure> validator::draft_transfer(request_kind kind, const buffer_id& buffer,
                                                 dtype type, payload data) {
  const bool up = kind == request_kind::upload;
  const field which{up ? "to" : "from"};
  if (auto closed = check_open())
    return closed;
  if (auto wrong = allocations_.check(buffer, which))
    return wrong;
  const auto bytes = region_of(buffer);
  if (type != buffer.type || data.bytes != bytes.range.size())
    return invalid(buffer.rank, "data has {} bytes of {}, but {} has {} bytes of {}", data.bytes,
                   name_of(type), which.name, bytes.range.size(), name_of(buffer.type));
  if (data.bytes > settings_.max_staged_bytes)
    return failure{errc::out_of_memory, buffer.rank,
                   fmt::format("{} has {} bytes, and max_staged_bytes is {}: move it in slices",
                               which.name, data.bytes, settings_.max_staged_bytes)};
  if (data.bytes > settings_.max_staged_bytes - entries_.staged_bytes())
    return failure{errc::overloaded, buffer.rank,
                   fmt::format("open transfers hold {} bytes, and max_staged_bytes is {}",
                               entries_.staged_bytes(), settings_.max_staged_bytes)};
  if (workers_[buffer.rank].down())
    return workers_.down_failure(buffer.rank);
  draft_on_rank(kind, up ? work_kind::upload : work_kind::download, buffer.rank,
                up ? member_io{.output = bytes} : member_io{.input = bytes});
  (up ? draft_.reads : draft_.writes) = memory_kind::host;
  auto sealed = check_unsealed();
  if (!sealed)
    draft_.payload = std::move(data);
  return sealed;
}

std::optional<failure> validator::draft_copy(const buffer_id& from, const buffer_id& to) {
  for (auto wrong : {check_open(), allocations_.check(from, {"from"}, true),
                     allocations_.check(to, {"to"}, true)}) {
    if (wrong)
      return wrong;
  }
  if (from.rank != to.rank)
    return invalid(to.rank,
                   "from is on rank {}, and to on rank {}: a host buffer is copied within its rank",
                   from.rank, to.rank);
  if (from.type != to.type || from.count != to.count)
    return invalid(to.rank, "from has {} of {}, but to has {} of {}", from.count,
                   name_of(from.type), to.count, name_of(to.type));
  if (overlap(region_of(from), region_of(to)))
    return invalid(to.rank, "from and to overlap");
  if (workers_[to.rank].down())
    return workers_.down_failure(to.rank);
  draft_on_rank(request_kind::copy, work_kind::copy, to.rank,
                {.input = region_of(from), .output = region_of(to)});
  draft_.reads = allocations_[from.allocation.slot].kind;
  draft_.writes = allocations_[to.allocation.slot].kind;
  return check_unsealed();
}

std::optional<failure> validator::draft_await(const buffer_id& buffer) {
  if (auto wrong = check_buffer(buffer))
    return wrong;
  draft_on_rank(request_kind::await_buffer, work_kind::await, buffer.rank,
                {.input = region_of(buffer), .output = region_of(buffer)});
  return std::nullopt;
}

std::optional<failure> validator::draft_seal(const buffer_id& buffer) {
  if (auto wrong = draft_await(buffer))
    return wrong;
  if (const auto& whole = allocations_[buffer.allocation.slot];
      !whole.own_arena || buffer.count != whole.count)
    return invalid(buffer.rank, "buffer must be all of one that was allocated under a name");
  if (workers_[buffer.rank].down())
    return workers_.down_failure(buffer.rank);
  draft_.kind = request_kind::seal;
  allocations_.add_seal(buffer.allocation.slot);
  return std::nullopt;
}

std::optional<failure> validator::draft_lease(const buffer_id& buffer, access mode) {
  if (auto wrong = check_buffer(buffer))
    return wrong;
  draft_on_rank(request_kind::lease, work_kind::lease, buffer.rank,
                {.input = mode != access::write ? region_of(buffer) : region{},
                 .output = mode != access::read ? region_of(buffer) : region{}});
  return check_unsealed();
}

std::optional<failure> validator::draft_wait(std::span<const rank_id> ranks) {
  if (auto closed = check_open())
    return closed;
  draft_.reset(request_kind::wait);
  draft_.ranks.assign(ranks.begin(), ranks.end());
  return workers_.check_not_down(ranks);
}

std::optional<failure> validator::draft_collective(const terms& how, std::string_view team,
                                                   std::span<const collective_call> calls) {
  team_id id = none;
  if (!has_room())
    return check_open();
  if (auto unknown = teams_.find(team, id))
    return unknown;
  if (calls.size() > largest_group)
    return invalid(no_rank, "operations holds {}, and the limit is {}", calls.size(),
                   largest_group);
  begin_on_team(request_kind::collective, workers_.shrinking() ? team_for(id, calls) : id);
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
  if (auto conflict = calls.size() > 1 ? groups_.check(draft_) : std::nullopt)
    return conflict;
  return finish_collective(how);
}

std::optional<failure> validator::draft_program(const terms& how, program_call& call) {
  team_id id = none;
  if (auto closed = check_open())
    return closed;
  if (auto unknown = teams_.find(call.team, id))
    return unknown;
  auto wrong = write_program(id, call);
  // While ranks are down, steps that do not fit the team may be meant for its survivors.
  if (wrong && call.on_team && workers_.shrinking() && !write_program(survivors_of(id), call))
    wrong.reset();
  return wrong ? wrong : finish_program(how, call);
}

std::optional<failure> validator::write_program(team_id id, const program_call& call) {
  call.on_team ? begin_on_team(request_kind::program, id) : draft_.reset(request_kind::program);
  draft_.program = entries_.new_program();
  program_writer writer{draft_, allocations_, teams_, id, settings_.ranks, hardware_};
  if (auto wrong = call.write(writer))
    return wrong;
  writer.finish();
  return std::nullopt;
}

std::optional<failure> validator::draft_team(const terms& how, std::string_view name,
                                             std::span<const rank_id> ranks) {
  for (auto wrong : {check_open(), check_name("name", name),
                     check_rank_list(ranks, settings_.ranks), teams_.check_creation(name, ranks)}) {
    if (wrong)
      return wrong;
  }
  if (clock_.due(how.deadline))
    return failure{errc::deadline_exceeded, no_rank,
                   "the deadline passed before the request arrived"};
  if (auto down = workers_.check_not_down(ranks))
    return down;
  begin_on_team(request_kind::collective, teams_.create(name, ranks));
  return std::nullopt;
}

std::optional<failure> validator::check_join(const terms& how, std::string_view team_name,
                                             std::string_view name, rank_id rank,
                                             team_id& team) const {
  if (auto wrong = closed_ ? closed_ : check_name("name", name))
    return wrong;
  if (auto unknown = teams_.find(team_name, team))
    return unknown;
  if (!teams_.has_member(team, rank))
    return invalid(rank, "rank {} does not take part", rank);
  // A rank that is down is excused from every round that may shrink, so its arrival belongs to
  // none.
  if (how.may_shrink && workers_.shrinking() && workers_[rank].down())
    return workers_.down_failure(rank);
  return std::nullopt;
}

std::optional<failure> validator::draft_arrival(const terms& how, team_id team,
                                                std::uint32_t member, const collective_call& call,
                                                const entry* gathered) {
  // A later arrival opens no entry, and turning it away would keep one open.
  if (auto full = gathered == nullptr ? check_open() : check_claims())
    return full;
  begin_on_team(request_kind::collective, team);
  if (auto wrong = add_collective(draft_, call, allocations_, member))
    return wrong;
  // Segments stage a result that all share only once, with the first to arrive that needs it.
  const bool has_scratch = gathered != nullptr && hardware_.engine().runs_segments &&
                           shape_of(draft_.operations.front().kind).one_result() &&
                           std::ranges::any_of(gathered->job.io, &member_io::takes_scratch);
  return finish_collective(how, has_scratch);
}

inline bool validator::has_room() const {
  return !closed_ && entries_.in_use() < settings_.max_open_requests &&
         dependencies_.size() < most_claims;
}

std::optional<failure> validator::check_open() const {
  if (closed_)
    return closed_;
  if (entries_.in_use() >= settings_.max_open_requests)
    return failure{
        errc::overloaded, no_rank,
        fmt::format("{} requests are open, which is max_open_requests", entries_.in_use())};
  return check_claims();
}

std::optional<failure> validator::check_claims() const {
  if (dependencies_.size() >= most_claims)
    return failure{errc::overloaded, no_rank,
                   fmt::format("open requests have {} ranges and overlaps, which is the limit",
                               dependencies_.size())};
  return std::nullopt;
}

std::optional<failure> validator::check_allocation(rank_id rank, dtype type,
                                                   std::uint64_t count) const {
  if (auto closed = check_open())
    return closed;
  if (auto wrong = check_rank_list({&rank, 1}, settings_.ranks))
    return wrong;
  if (!is_valid(type))
    return invalid(rank, "type is not an element type");
  if (count > largest_allocation / size_of(type))
    return failure{errc::out_of_memory, rank,
                   fmt::format("no device holds {} elements of {}", count, name_of(type))};
  return workers_.check_not_down({&rank, 1});
}

std::optional<failure> validator::check_buffer(const buffer_id& buffer) const {
  if (auto closed = check_open())
    return closed;
  return allocations_.check(buffer, {"buffer"}, true);
}

std::optional<failure> validator::find_sealed_output() const {
  std::optional<failure> problem;
  draft_.for_each_output([&](const region& bytes) {
    if (!bytes.empty() && allocations_.is_sealed(bytes.allocation))
      problem = invalid(allocations_[bytes.allocation].rank, "it would write a sealed buffer");
  });
  return problem;
}

inline std::optional<failure> validator::check_reducible() const {
  for (const auto& what : draft_.operations) {
    if (auto unsupported = hardware_.check_reducible(what))
      return unsupported;
  }
  return std::nullopt;
}

inline std::optional<failure> validator::check_members(const terms& how) const {
  auto down = workers_.check_not_down(draft_.ranks);
  if (down && workers_.can_shrink(draft_, how.may_shrink))
    down.reset();
  return down;
}

/// While ranks are down, a request with no buffer on any of them is one for the survivors.
team_id validator::team_for(team_id id, std::span<const collective_call> calls) {
  const auto is_down = [&](rank_id named) {
    return named >= 0 && named < settings_.ranks && workers_[named].down();
  };
  for (const auto& call : calls) {
    for (const auto* list : {&call.inputs, &call.outputs}) {
      for (std::size_t i = 0; i < list->size(); ++i) {
        if (is_down((*list)[i].rank))
          return id;
      }
    }
  }
  return survivors_of(id);
}

/// Returns the team itself if none of its ranks is down, or all are.
team_id validator::survivors_of(team_id id) {
  auto left = teams_[id].ranks;
  const auto down = std::erase_if(left, [&](rank_id each) { return workers_[each].down(); });
  return down == 0 || left.empty() ? id : teams_.survivors_of(id, left);
}

void validator::begin_on_team(request_kind kind, team_id team) {
  draft_.reset(kind);
  draft_.team = team;
  draft_.ranks = teams_[team].ranks;
}

void validator::draft_on_rank(request_kind kind, work_kind operation, rank_id rank,
                              const member_io& used) {
  draft_.reset(kind);
  draft_.ranks.push_back(rank);
  draft_.operations.push_back(
      {.kind = operation, .count = std::max(used.input.range.size(), used.output.range.size())});
  draft_.io.push_back(used);
}

/// With `has_scratch`, the draft is an arrival at a join that has all the scratch it needs.
std::optional<failure> validator::finish_collective(const terms& how, bool has_scratch) {
  const bool stages = how.all_or_nothing && stage_outputs(draft_, hardware_.engine());
  if (has_scratch) {
    for (auto& used : draft_.io)
      used.takes_scratch = false;
  }
  if (auto unsupported = check_reducible())
    return unsupported;
  if (auto sealed = check_unsealed())
    return sealed;
  if (auto down = check_members(how))
    return down;
  return stages ? memory_.check_scratch_fits(draft_) : std::nullopt;
}

std::optional<failure> validator::finish_program(const terms& how, program_call& call) {
  auto& made = *draft_.program;
  const bool updates = std::ranges::count(made.uses, access::update, &use::mode) != 0;
  made.name = call.name;
  made.replayable =
      (how.replayable || !made.user_code || made.loads) && (how.all_or_nothing || !updates);
  made.backs_up = made.replayable && updates;
  if (auto sealed = check_unsealed())
    return sealed;
  if (auto down = check_members(how))
    return down;
  if (auto lack = made.backs_up ? memory_.check_scratch_fits(draft_) : std::nullopt)
    return lack;
  if (entries_.program_bytes() > settings_.max_staged_bytes)
    return failure{
        errc::overloaded, no_rank,
        fmt::format("open requests hold {} bytes of arguments, and max_staged_bytes is {}",
                    entries_.program_bytes(), settings_.max_staged_bytes)};
  made.keeper = std::move(call.keeper);
  return std::nullopt;
}

} // namespace regroup::runtime
