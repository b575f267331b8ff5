#include "runtime/ledger/flow/responder.hpp"

#include "runtime/base/names.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace regroup::runtime {
namespace {

effect effect_of_failure(const entry& e) {
  if (e.committed() || e.creates_team)
    return effect::committed;
  if (e.attempts.count() == 0)
    return effect::not_started;
  bool loses = e.abandoned();
  for_each_exposed(e, [&](const region&) { loses = true; });
  return loses ? effect::outputs_lost : effect::rolled_back;
}

/// Completes the sentence "the deadline passed" for an entry whose ranks all have workers.
std::string_view wait_of(const entry& e) {
  switch (e.at()) {
  case stage::unused:
  case stage::waiting:
    if (!e.dependencies.blocked())
      return "before the request arrived";
    return e.awaits_spares ? "while waiting for spares" : "behind earlier requests";
  case stage::placing: return "while waiting for memory";
  case stage::queued:
    return e.job.is_transfer() ? "behind other transfers" : "while waiting for the communicator";
  case stage::fencing: return "while an attempt that was cut off drained";
  case stage::held: return "behind other kernels and tasks";
  case stage::leased: return "while the service reached the memory";
  case stage::computing:
  case stage::running:
  case stage::local: break;
  }
  return "in flight";
}

} // namespace

inline void responder::mark_answered(entry& e, std::optional<errc> error) {
  requesters_.mark_answered(e, !error);
  recorder_.record(e, error);
  // A suspect that has committed goes on, unless it must wait for a rank that is down.
  if (e.suspicion.suspected() && (!e.committed() || error == errc::rank_down))
    suspects_.remove(e);
}

void responder::succeed(entry& e) {
  mark_answered(e, std::nullopt);
  success result{.epoch = e.epoch,
                 .attempts = std::max(e.attempts.count(), 1U),
                 .ranks = e.job.ranks,
                 .device_time = e.device_time,
                 .bytes = e.bytes};
  const auto returned =
      e.is_program() ? std::move(e.job.program->returned) : std::vector<std::string>{};
  result.returned = returned;
  result.graph_steps = e.is_program() ? e.job.program->graph_steps : 0;
  if (e.job.allocates()) {
    if (const auto& made = allocations_[e.job.new_slot()]; made.kind == memory_kind::host)
      result.in_host_memory = made.memory;
    result.buffer = allocations_.id_of(e.job.new_slot());
  }
  dependencies_.note_success(e);
  if (e.at() != stage::leased)
    retirement_.retire(e);
  requesters_.send_success(e, result);
}

void responder::fail(entry& e, failure why) {
  if (e.answered())
    return;
  gates_.settle_commit(e);
  mark_answered(e, why.code);
  why.effect =
      why.code == errc::cancelled && e.is_program() ? effect::not_started : effect_of_failure(e);
  why.ranks = e.committed() ? rank_set{e.job.ranks} : rank_set{};
  why.lost = why.effect == effect::outputs_lost ? lost_ranges(e) : std::vector<buffer_id>{};
  dependencies_.note_failure(e, why);
  if (e.gathers())
    rounds_.fail(e, why);
  if (e.is_program())
    retirement_.wind_down_program(e);
  else if (e.committed())
    retirement_.release_finished_shares(e);
  else if (e.attempts.outstanding() == 0)
    retirement_.retire(e);
  requesters_.send_failure(e, why);
}

std::vector<buffer_id> responder::lost_ranges(const entry& e) const {
  std::vector<buffer_id> lost;
  for_each_exposed(e, [&](const region& bytes) {
    auto& slice = lost.emplace_back(allocations_.id_of(bytes.allocation));
    slice.offset = bytes.range.begin / size_of(slice.type);
    slice.count = bytes.range.size() / size_of(slice.type);
  });
  return lost;
}

void responder::expire(entry& e) {
  const auto passed = [&](rank_id rank, std::string_view when) {
    fail(e, {errc::deadline_exceeded, rank, fmt::format("the deadline passed {}", when)});
  };
  const auto without_worker =
      std::ranges::find_if(e.job.ranks, [&](rank_id id) { return !workers_[id].up(); });
  if (const auto absent = rounds_.absent_ranks(e); !absent.empty())
    passed(absent.front(),
           fmt::format("before {} joined {}", list_ranks(absent), quote(e.join_name)));
  else if (without_worker != e.job.ranks.end())
    passed(*without_worker, "while the rank had no worker");
  else if (e.attempts.outstanding() == 1)
    passed(std::ranges::find(e.shares, share::phase::sent, &share::state)->runner.rank, wait_of(e));
  else // Of several ranks that have not finished, some only wait for the slow one.
    passed(no_rank, wait_of(e));
}

void responder::expire_overdue() {
  const auto& deadlines = requesters_.deadlines();
  while (!deadlines.empty() && clock_.due(deadlines.front().when))
    expire(entries_[deadlines.front().entry]);
}

responder::cancelled responder::cancel(std::uint64_t tag) {
  auto tagged = requesters_.with_tag(tag);
  const auto too_late = std::erase_if(tagged, [&](std::uint32_t index) {
    auto& e = entries_[index];
    return e.attempts.count() != 0 && !(e.is_program() && gates_.withhold(e));
  });
  for (const auto index : tagged)
    fail(entries_[index], {errc::cancelled, no_rank, fmt::format("tag {} was cancelled", tag)});
  return {tagged.size(), too_late};
}

void responder::halt(const failure& why) {
  while (!requesters_.deadlines().empty()) {
    auto& e = entries_[requesters_.deadlines().front().entry];
    auto own = why;
    own.effect = e.attempts.count() == 0 ? effect::not_started : effect::outputs_lost;
    mark_answered(e, why.code);
    requesters_.send_failure(e, own);
  }
}

void responder::advance_program(entry& e) {
  if (e.answered())
    retirement_.wind_down_program(e);
  else if (auto now = programs_.advance(e); now.error)
    fail(e, std::move(*now.error));
  else if (now.over)
    succeed(e);
}

} // namespace regroup::runtime
