// Entries as the flight recorder shows them.

#include "runtime/link/shape.hpp"
#include "runtime/ledger/ledger.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

std::string_view operation_of(const job& work) {
  if (work.program)
    return work.program->name;
  if (work.operations.size() != 1)
    return work.operations.empty() ? "wait" : "group";
  switch (const auto kind = work.operations.front().kind) {
  case step_kind::zero: return "allocate";
  case step_kind::copy: return "copy";
  case step_kind::upload: return "upload";
  case step_kind::download: return "download";
  case step_kind::await: return "await_buffer";
  case step_kind::lease: return "lease";
  default: return shape_of(kind).name;
  }
}

std::string_view stage_of(const entry& e) {
  switch (e.answered ? stage::unused : e.at) {
  case stage::waiting: return e.round != 0 ? "gathering" : "waiting";
  case stage::leased:
  case stage::placing: return "placing";
  case stage::held:
  case stage::queued: return "queued";
  case stage::computing:
    return e.job.program->pass == program::pass_kind::restoring ? "restoring" : "running";
  case stage::running: return "running";
  case stage::fencing: return "fencing";
  case stage::local: return e.job.collective() ? "restoring" : "running";
  case stage::unused: break;
  }
  return "answered";
}

} // namespace

std::vector<request_record> ledger::recent_requests() const {
  std::vector<const entry*> open;
  open.reserve(deadlines_.in_no_order().size());
  for (const auto& each : deadlines_.in_no_order())
    open.push_back(&entries_[each.entry]);
  // What workers hold matters most.
  const auto kept = std::min(open.size(), settings_.flight_records);
  std::ranges::nth_element(
      open, open.begin() + static_cast<std::ptrdiff_t>(kept), {},
      [](const entry* e) { return std::pair{e->outstanding == 0, e->serial}; });
  open.resize(kept);
  auto all = recorder_.records();
  for (const auto* e : open)
    take_down(*e, all.emplace_back());
  std::ranges::sort(all, {}, &request_record::serial);
  return all;
}

void ledger::take_down(const entry& e, request_record& to) const {
  to.serial = e.serial;
  to.tag = e.tag;
  to.operation = operation_of(e.job);
  if (e.job.collective() && e.job.team != whole_world)
    to.team = teams_[e.job.team].name;
  else
    to.team.clear();
  to.stage = stage_of(e);
  to.attempts = e.attempts;
  to.epoch = e.epoch;
  to.accepted = e.accepted;
  to.started = e.started;
  to.fenced = e.fenced;
  to.answered = e.answered ? now_ : time_point{};
  to.ranks.resize(e.shares.size());
  for (std::size_t member = 0; member < e.shares.size(); ++member)
    to.ranks[member] = {e.shares[member].rank, progress_of(e, member)};
}

progress ledger::progress_of(const entry& e, std::size_t member) const {
  const auto& piece = e.shares[member];
  switch (piece.state) {
  case share::phase::idle: return piece.absent ? progress::waiting : progress::passive;
  case share::phase::done: return progress::finished;
  case share::phase::unsent:
    if (piece.attempt != 0)
      return progress::cut_off;
    return is_direct(e) && e.slices != 0 && member >= e.slices ? progress::passive
                                                               : progress::waiting;
  case share::phase::sent: break;
  }
  const auto& runner = rank(piece.runner);
  if (e.at == stage::fencing || !runner.up() || runner.generation != piece.generation)
    return progress::cut_off;
  return piece.attempt <= commands_.last_taken(piece.runner) ? progress::taken : progress::sent;
}

} // namespace regroup::runtime
