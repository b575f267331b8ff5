#include "runtime/ledger/parts/flight_recorder.hpp"

#include "runtime/link/shape.hpp"

#include <algorithm>

namespace regroup::runtime {
namespace {

std::string_view operation_of(const job& work) {
  switch (work.kind) {
  case request_kind::wait: return "wait";
  case request_kind::await_buffer: return "await_buffer";
  case request_kind::seal: return "seal";
  case request_kind::allocate: return "allocate";
  case request_kind::borrow:
  case request_kind::lease: return "lease";
  case request_kind::upload: return "upload";
  case request_kind::download: return "download";
  case request_kind::copy: return "copy";
  case request_kind::program: return work.program->name;
  case request_kind::collective: break;
  }
  if (work.operations.size() != 1)
    return work.operations.empty() ? "wait" : "group";
  return shape_of(work.operations.front().kind).name;
}

/// Users are shown fewer stages than the ledger has.
std::string_view stage_of(const entry& e) {
  switch (e.answered() ? stage::unused : e.at()) {
  case stage::waiting: return e.gathers() ? "gathering" : "waiting";
  case stage::leased:
  case stage::placing: return "placing";
  case stage::held:
  case stage::queued: return "queued";
  case stage::computing:
    return e.job.program->pass == program::pass_kind::restoring ? "restoring" : "running";
  case stage::running: return "running";
  case stage::fencing: return "fencing";
  case stage::local: return e.is(request_kind::collective) ? "restoring" : "running";
  case stage::unused: break;
  }
  return "answered";
}

} // namespace

void flight_recorder::record(const entry& e, std::optional<errc> error) {
  const auto capacity = settings_.flight_records;
  if (capacity == 0)
    return;
  oldest_ = oldest_ == capacity ? 0 : oldest_;
  auto& kept = records_.size() < capacity ? records_.emplace_back() : records_[oldest_++];
  describe(e, kept);
  kept.error = error;
}

void flight_recorder::note_fenced(const std::set<std::uint64_t>& serials) {
  for (auto& each : records_) {
    if (serials.contains(each.serial))
      each.fenced = clock_.now();
  }
}

std::vector<request_record> flight_recorder::recent_requests() const {
  std::vector<const entry*> open;
  open.reserve(requesters_.deadlines().size());
  for (const auto& each : requesters_.deadlines().in_no_order())
    open.push_back(&entries_[each.entry]);
  // What workers hold matters most.
  const auto kept = std::min(open.size(), settings_.flight_records);
  std::ranges::nth_element(
      open, open.begin() + static_cast<std::ptrdiff_t>(kept), {},
      [](const entry* e) { return std::pair{e->attempts.outstanding() == 0, e->serial}; });
  open.resize(kept);
  auto all = records_;
  for (const auto* e : open)
    describe(*e, all.emplace_back());
  std::ranges::sort(all, {}, &request_record::serial);
  return all;
}

void flight_recorder::describe(const entry& e, request_record& to) const {
  to.serial = e.serial;
  to.tag = e.requesters.tag();
  to.operation = operation_of(e.job);
  if (e.job.has_team() && e.job.team != whole_world)
    to.team = teams_[e.job.team].name;
  else
    to.team.clear();
  to.stage = stage_of(e);
  to.attempts = e.attempts.count();
  to.epoch = e.epoch;
  to.accepted = e.accepted;
  to.started = e.attempts.started();
  to.fenced = e.attempts.fenced();
  to.answered = e.answered() ? clock_.now() : time_point{};
  to.ranks.resize(e.shares.size());
  for (std::size_t member = 0; member < e.shares.size(); ++member)
    to.ranks[member] = {e.shares[member].rank, progress_of(e, member)};
}

inline progress flight_recorder::progress_of(const entry& e, std::size_t member) const {
  const auto& own = e.shares[member];
  switch (own.state) {
  case share::phase::idle: return own.absent ? progress::waiting : progress::passive;
  case share::phase::done: return progress::finished;
  case share::phase::unsent:
    if (own.attempt != 0)
      return progress::cut_off;
    return e.slices != 0 && member >= e.slices ? progress::passive : progress::waiting;
  case share::phase::sent: break;
  }
  if (e.at() == stage::fencing || !workers_.is_live(own.runner))
    return progress::cut_off;
  return own.attempt <= commands_.last_taken(own.runner) ? progress::taken : progress::sent;
}

} // namespace regroup::runtime
