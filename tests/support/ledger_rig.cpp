#include "tests/support/ledger_rig.hpp"

#include "runtime/base/ensure.hpp"

#include <fmt/core.h>

namespace regroup::test {

using namespace runtime;

ledger_rig::ledger_rig(const config& settings)
    : workers_(static_cast<std::size_t>(settings.ranks)), ledger_{settings, 1, *this, *this} {
  ledger_.know_hardware({settings.backend, settings.engine}, {});
  for (rank_id rank = 0; rank < settings.ranks; ++rank)
    replace(rank);
}

buffer_id ledger_rig::allocate(rank_id rank, std::uint64_t count, dtype type) {
  const auto how = terms();
  ledger_.allocate(how, rank, type, count);
  answer_set_up();
  finish(rank);
  return success_of(how.caller).buffer;
}

std::vector<buffer_id> ledger_rig::allocate_everywhere(std::uint64_t count, dtype type) {
  std::vector<buffer_id> buffers;
  buffers.reserve(workers_.size());
  for (rank_id rank = 0; rank < std::ssize(workers_); ++rank)
    buffers.push_back(allocate(rank, count, type));
  return buffers;
}

terms ledger_rig::terms(duration timeout, std::uint64_t chain) {
  return {++last_caller_, now_ + timeout, chain};
}

caller_id ledger_rig::all_reduce(const runtime::terms& how, std::span<const buffer_id> inputs,
                                 std::span<const buffer_id> outputs) {
  const collective_call call{.inputs = inputs, .outputs = outputs};
  ledger_.collective(how, {}, {&call, 1});
  answer_set_up();
  return how.caller;
}

caller_id ledger_rig::upload(const runtime::terms& how, const buffer_id& to) {
  ledger_.upload(how, to, to.type, {.bytes = to.count * size_of(to.type)});
  return how.caller;
}

caller_id ledger_rig::download(const runtime::terms& how, const buffer_id& from) {
  ledger_.download(how, from, {.bytes = from.count * size_of(from.type)});
  return how.caller;
}

std::string ledger_rig::outcome(caller_id caller) const {
  const auto reply = replies_.find(caller);
  if (reply == replies_.end())
    return "open";
  const auto* why = std::get_if<failure>(&reply->second);
  return why == nullptr ? "done" : fmt::format("{} {}", name_of(why->code), name_of(why->effect));
}

const success& ledger_rig::success_of(caller_id caller) const {
  return std::get<success>(replies_.at(caller));
}

void ledger_rig::report(rank_id rank, const runtime::report& what, std::string_view tail) {
  ledger_.receive(rank, generation(rank), what, bytes_of(tail));
  answer_set_up();
}

void ledger_rig::finish(rank_id rank) {
  for (;;) {
    const auto next = steps(rank).at(0);
    steps(rank).pop_front();
    if (next.last) {
      report(rank, finished{next.ticket});
      return;
    }
  }
}

void ledger_rig::finish_all() {
  answer_set_up();
  for (bool any = true; std::exchange(any, false);) {
    for (rank_id rank = 0; rank < std::ssize(workers_); ++rank) {
      for (; !steps(rank).empty(); any = true)
        finish(rank);
    }
  }
}

void ledger_rig::drain(rank_id rank) {
  for (const auto comm : std::exchange(worker_of(rank).disconnects, {})) {
    std::erase_if(steps(rank), [&](const work_item& sent) { return sent.comm == comm; });
    report(rank, drained{comm});
    report(rank, closed{comm});
  }
}

void ledger_rig::replace(rank_id rank) {
  ledger_.worker_lost(rank, generation(rank));
  worker_of(rank) = {.generation = generation(rank) + 1};
  ledger_.worker_ready(rank, generation(rank));
  answer_set_up();
}

void ledger_rig::pass(duration time) {
  now_ += time;
  // Like the world, it calls only when the ledger has asked to be woken, and then for the time.
  const bool asked = ledger_.next_wakeup() <= now_;
  const auto replies = replies_.size();
  ledger_.advance(now_);
  ensure(asked || replies == replies_.size(), "the ledger asks for the wake-ups that it needs");
  answer_set_up();
}

void ledger_rig::send(rank_id rank, const command& what, byte_view tail) {
  if (const auto* work = std::get_if<work_item>(&what))
    steps(rank).push_back(*work);
  else if (const auto* piece = std::get_if<segment>(&what))
    take_segment(rank, *piece, tail);
  else if (std::holds_alternative<start_batch>(what))
    ++worker_of(rank).launches;
  else if (const auto* mapped = std::get_if<map_arena>(&what))
    worker_of(rank).mapped.insert(mapped->arena);
  else if (const auto* dropped = std::get_if<drop_arena>(&what))
    worker_of(rank).drops.push_back(dropped->arena);
  else if (const auto* leave = std::get_if<disconnect>(&what))
    worker_of(rank).disconnects.push_back(leave->comm);
  else if (const auto* join = std::get_if<runtime::connect>(&what))
    set_up_answers_.emplace_back(rank, connected{join->comm});
  else if (const auto* grow = std::get_if<create_arena>(&what))
    set_up_answers_.emplace_back(rank, grow->bytes <= largest_arena
                                           ? runtime::report{arena_created{grow->arena}}
                                           : arena_refused{grow->arena});
}

void ledger_rig::take_segment(rank_id rank, const segment& head, byte_view tail) {
  auto& kept = worker_of(rank).segments.emplace_back(
      sent_segment{head.what, std::vector<place>(tail.size() / sizeof(place))});
  std::ranges::copy(tail, reinterpret_cast<std::byte*>(kept.places.data()));
  const auto sources = head.what.sources;
  steps(rank).push_back({.ticket = head.ticket,
                         .comm = head.comm,
                         .what = {.kind = sources == 0 ? work_kind::zero : work_kind::copy},
                         .input = sources == 0 ? place{} : kept.places.front(),
                         .output = kept.places.empty() ? place{} : kept.places.at(sources),
                         .last = head.last});
}

void ledger_rig::confirm_drops(rank_id rank) {
  for (const auto arena : std::exchange(worker_of(rank).drops, {}))
    report(rank, arena_dropped{arena});
}

void ledger_rig::transfer(rank_id rank, const work_item& what, const payload& /*data*/) {
  steps(rank).push_back(what);
}

void ledger_rig::kill(worker_id whom, exit_cause /*why*/) {
  killed_.push_back(whom.rank);
}

void ledger_rig::succeed(caller_id caller, const success& result) {
  ensure(replies_.emplace(caller, result).second, "a request gets one reply");
}

void ledger_rig::fail(caller_id caller, failure why) {
  ensure(replies_.emplace(caller, std::move(why)).second, "a request gets one reply");
}

void ledger_rig::answer_set_up() {
  while (!set_up_answers_.empty()) {
    const auto [rank, answer] = set_up_answers_.front();
    set_up_answers_.pop_front();
    ledger_.receive(rank, generation(rank), answer, {});
  }
  ledger_.check_invariants();
}

} // namespace regroup::test
