#include "tests/simulator/worker.hpp"

#include "runtime/base/overloaded.hpp"

#include <regroup/failure.hpp>

#include <algorithm>
#include <cstring>
#include <utility>

namespace regroup::sim {
namespace {

using namespace runtime;
using chaos::below;
using chaos::verb;

verb verb_of(work_kind kind) {
  switch (kind) {
  case work_kind::all_reduce: return verb::all_reduce;
  case work_kind::reduce: return verb::reduce;
  case work_kind::reduce_scatter: return verb::reduce_scatter;
  case work_kind::broadcast: return verb::broadcast;
  case work_kind::all_gather: return verb::all_gather;
  case work_kind::gather: return verb::gather;
  case work_kind::scatter: return verb::scatter;
  case work_kind::all_to_all: return verb::all_to_all;
  default: return verb::send_recv;
  }
}

template <class T>
T take_any(std::vector<T>& items, std::mt19937_64& random) {
  std::swap(items[below(random, items.size())], items.back());
  auto item = std::move(items.back());
  items.pop_back();
  return item;
}

} // namespace

word& hardware::at(place base, std::size_t index, std::uint64_t incarnation) {
  const auto key = (incarnation << 52U) + (std::uint64_t{base.arena} << 32U) + base.offset +
                   (index * sizeof(word));
  return memory.try_emplace(key, static_cast<word>(key * 2654435761U)).first->second;
}

word& worker::at(place base, std::size_t index) {
  if (!mapped_.contains(base.arena))
    throw violation{"a worker was sent work on an arena that it does not map"};
  return shared_.at(base, index, incarnation_);
}

word worker::factor_at(place where, std::uint64_t bits) {
  return where.arena != 0 ? at(where, 0) : static_cast<word>(bits);
}

bool worker::take() {
  if (dead || frozen || inbox.empty())
    return false;
  const auto next = std::move(inbox.front());
  inbox.pop_front();
  std::visit(
      overloaded{
          [&](const work_item& c) { accept(c, next); },
          [&](const segment& c) { accept(c, next.tail); },
          [&](const create_arena& c) {
            if (const bool for_good = shared_.small_arenas && c.bytes > hardware::small_arena;
                for_good || (shared_.stormy && shared_.one_in(6))) {
              outbox_.emplace_back(arena_refused{c.arena, for_good ? 1U : 0U});
              return;
            }
            mapped_.insert(c.arena);
            outbox_.emplace_back(arena_created{c.arena});
          },
          [&](const map_arena& c) { mapped_.insert(c.arena); },
          [&](const drop_arena& c) {
            mapped_.erase(c.arena);
            outbox_.emplace_back(arena_dropped{c.arena});
          },
          [&](const connect& c) {
            comms_[c.comm] = c;
            if (tainted || shared_.outage)
              outbox_.emplace_back(comm_failed{c.comm, shared_.outage.value_or(shortage::none)});
            else
              outbox_.emplace_back(connected{c.comm});
          },
          [&](const runtime::disconnect& c) { disconnect(c.comm); },
          [](const auto&) {},
      },
      next.what);
  return true;
}

void worker::accept(const work_item& head, const order& given) {
  const job made{.ticket = head.ticket, .comm = head.comm, .item = head, .data = given.data};
  if (head.comm.number != 0 && !comms_.contains(head.comm))
    throw violation{"a worker was sent work on a communicator that it does not have"};
  const bool computes = head.what.kind == work_kind::instruction;
  auto known =
      std::ranges::find(jobs_, head.ticket.attempt, [](const job& j) { return j.ticket.attempt; });
  if (head.comm.number != 0)
    collectives_.push_back(made);
  else if (known == jobs_.end())
    known = jobs_.insert(known, made);
  auto& own = head.comm.number != 0 ? collectives_.back() : *known;
  own.complete = head.last;
  if (head.comm.number != 0 && !computes)
    own.place_in_group = taken_of_group_++;
  if (head.last)
    taken_of_group_ = 0;
  if (!computes)
    return;
  auto& added = own.instructions.emplace_back();
  const auto* bytes = given.tail.data();
  std::memcpy(&added.head, bytes, sizeof added.head);
  const auto operands = std::min(added.head.operands * sizeof(operand), sizeof added.operands);
  std::memcpy(&added.operands, bytes + sizeof added.head, operands);
  if (added.head.code == opcode::task)
    std::memcpy(&added.key, bytes + sizeof added.head + operands, sizeof added.key);
}

void worker::fault(std::uint64_t inside) {
  if (!dead)
    end = {"a task faulted",
           fault_reason::died,
           holds_users_code ? blame::request : blame::worker,
           true,
           inside,
           -1};
  dead = halted_ = true;
  ++shared_.marks["a task that faults"];
}

bool worker::advance_call(job& next, word call) {
  switch (stuck ? call_step::waits : shared_.actor(*this, call, next.moved)) {
  case call_step::waits: return false;
  case call_step::moves: ++next.moved; break;
  case call_step::returns: outbox_.emplace_back(finished{std::exchange(next.ticket, {})}); break;
  case call_step::fails:
    outbox_.emplace_back(instruction_failed{std::exchange(next.ticket, {}), 0, 1});
    break;
  case call_step::sticks:
    outbox_.emplace_back(instruction_failed{next.ticket, 0, 1, 1});
    stuck = true;
    break;
  case call_step::faults: fault(next.ticket.attempt);
  }
  return true;
}

/// A copy is a backup's, and counts in bytes.
bool worker::advance_instructions(job& next) {
  if (next.item.value().gated && !pass_gate(next.ticket)) {
    outbox_.emplace_back(instruction_failed{std::exchange(next.ticket, {}),
                                            static_cast<std::uint32_t>(errc::cancelled)});
    ++shared_.marks["a program that found its gate closed"];
    return true;
  }
  const auto [head, operands, key] = next.instructions.front();
  const auto& [from, to] = operands;
  const auto kind = static_cast<task_kind>(head.routine);
  if (head.code == opcode::message) {
    if (const auto& item = next.item.value();
        shared_.actor_spans_ranks && (item.gated || item.urgent))
      throw violation{"one rank may take an actor's call out of its order"};
    next.instructions.pop_front();
    return true;
  }
  if (kind == task_kind::calls)
    return advance_call(next, key);
  const word value =
      head.code == opcode::fill ? static_cast<word>(from.at.offset) : at(from.at, next.moved);
  at(to.at, next.moved) = head.code == opcode::task ? (3 * value) + key : value;
  if (kind == task_kind::faults) {
    fault(0);
  } else if (kind == task_kind::fails) {
    outbox_.emplace_back(instruction_failed{next.ticket, 0, 1});
    next.instructions.clear();
    next.ticket = {};
    if (next.comm.number != 0)
      failed_.insert(next.comm);
  } else if (++next.moved * sizeof(word) == to.count * size_of(to.type)) {
    next.instructions.pop_front();
    next.moved = 0;
    if (next.instructions.empty() && next.complete)
      outbox_.emplace_back(finished{std::exchange(next.ticket, {})});
  }
  return true;
}

void worker::accept(const segment& head, const std::vector<std::byte>& tail) {
  auto own =
      std::ranges::find(jobs_, head.ticket.attempt, [](const job& j) { return j.ticket.attempt; });
  if (own == jobs_.end())
    own = jobs_.insert(own, {head.ticket, head.comm});
  auto& added = (head.gated ? own->commit : own->pieces)
                    .emplace_back(piece{head, std::vector<place>(tail.size() / sizeof(place))});
  std::ranges::copy(tail, reinterpret_cast<std::byte*>(added.places.data()));
  if (head.comm.number != 0 && !head.gated && shared_.stormy && shared_.one_in(50) &&
      !std::exchange(own->refused, true)) {
    outbox_.emplace_back(
        instruction_failed{head.ticket, static_cast<std::uint32_t>(errc::out_of_memory), 1});
    ++shared_.marks["an arena that cannot be mapped"];
  }
  if (own->refused)
    added.head.what.bytes = 0;
}

void worker::disconnect(comm_id comm) {
  if (!comms_.contains(comm))
    throw violation{"a worker was told to give up a communicator that it does not have"};
  aborted_.insert(comm);
  confirm_drained();
}

void worker::confirm_drained() {
  std::erase_if(aborted_, [&](comm_id comm) {
    if (std::ranges::count(jobs_, comm, &job::comm) +
            std::ranges::count(collectives_, comm, &job::comm) !=
        0)
      return false;
    comms_.erase(comm);
    outbox_.insert(outbox_.end(), {drained{comm}, closed{comm}});
    return true;
  });
}

bool worker::work() {
  if (halted_)
    return false;
  const bool stream_first = shared_.one_in(2);
  bool moved = stream_first && advance_collective();
  const auto first = jobs_.empty() ? 0 : below(shared_.random, jobs_.size());
  for (std::size_t i = 0; !moved && i < jobs_.size(); ++i) {
    auto& next = jobs_[(first + i) % jobs_.size()];
    if (!next.instructions.empty())
      moved = next.complete && advance_instructions(next);
    else
      moved = next.item ? advance_transfer(next) : advance_segments(next);
  }
  std::erase_if(jobs_, [](const job& each) { return each.ticket.attempt == 0; });
  moved = moved || advance_collective();
  if (moved && lost)
    ++shared_.marks["a write after the kill"];
  confirm_drained();
  return moved;
}

bool worker::advance_segments(job& next) {
  if (next.pieces.empty())
    return false;
  const auto& [head, places] = next.pieces.front();
  const std::size_t sources = head.what.sources;
  if (next.moved * sizeof(word) < head.what.bytes) {
    std::vector<words> inputs(sources);
    const auto factors = sources + head.what.destinations;
    for (std::size_t i = 0; i < sources; ++i) {
      inputs[i] = {at(places[i], next.moved)};
      if (head.what.scaled)
        inputs[i].front() *= factor_at(places[factors + i], places[factors + i].offset);
    }
    const chaos::action reduction{.what = verb::all_reduce, .reduction = head.what.reduction};
    const auto result = sources == 0 ? 0 : reduction.result(0, inputs).front();
    for (std::size_t i = sources; i < factors; ++i)
      at(places[i], next.moved) = result;
    ++next.moved;
    return true;
  }
  const bool last = head.last;
  next.pieces.pop_front();
  next.moved = 0;
  if (last && !next.commit.empty() && !next.refused && pass_gate(next.ticket)) {
    next.pieces = std::exchange(next.commit, {});
    next.comm = {};
    ++shared_.marks["a commit in one trip"];
  } else if (last) {
    shared_.marks["a commit that found its gate closed"] += next.commit.empty() ? 0U : 1U;
    outbox_.emplace_back(finished{std::exchange(next.ticket, {})});
  }
  return true;
}

bool worker::advance_transfer(job& next) {
  const auto& head = next.item.value();
  if (next.moved * sizeof(word) == head.what.count) {
    outbox_.emplace_back(finished{std::exchange(next.ticket, {})});
  } else if (head.what.kind == work_kind::upload) {
    std::memcpy(&at(head.output, next.moved), next.data.source + (next.moved * sizeof(word)),
                sizeof(word));
  } else if (!lost) { // the service copies these, for as long as it listens to the worker
    std::memcpy(next.data.destination + (next.moved * sizeof(word)), &at(head.input, next.moved),
                sizeof(word));
  }
  ++next.moved;
  return true;
}

/// After an abort it writes garbage, and then reports success.
bool worker::advance_collective() {
  if (collectives_.empty())
    return false;
  auto& next = collectives_.front();
  const bool aborted = aborted_.contains(next.comm);
  if (!aborted && failed_.contains(next.comm))
    return false;
  if (!next.instructions.empty()) {
    advance_instructions(next);
    if (next.instructions.empty())
      collectives_.pop_front();
    return true;
  }
  if (!aborted && !exchange(next))
    return false;
  const auto& head = next.item.value();
  if (aborted && head.output.arena != 0 && shared_.one_in(2)) {
    at(head.output, below(shared_.random, head.what.count)) = static_cast<word>(shared_.random());
  } else if (aborted || next.moved == next.values.value().size()) {
    shared_.marks["success after an abort"] += aborted ? 1 : 0;
    if (head.last)
      outbox_.emplace_back(finished{next.ticket});
    collectives_.pop_front();
  } else {
    at(head.output, next.moved) = next.values.value()[next.moved];
    ++next.moved;
  }
  return true;
}

/// Puts the item's input on the wire, and returns whether all that it needs is there.
bool worker::exchange(job& next) {
  if (next.values)
    return true;
  const auto& head = next.item.value();
  const auto own = static_cast<std::size_t>(comms_.at(next.comm).member);
  const auto members = static_cast<std::size_t>(comms_.at(next.comm).members);
  const chaos::action meaning{verb_of(head.what.kind), std::vector<rank_id>(members),
                              head.what.root,          head.what.peer,
                              head.what.reduction,     head.what.count};
  auto& posts = shared_.wire[{next.comm, head.tag, next.place_in_group}];
  posts.resize(members);
  if (const auto input = meaning.input(own); input && !std::exchange(next.posted, true)) {
    auto& mine = posts[own].emplace();
    const auto factor = head.what.scaled ? factor_at(head.factor, head.factor_bits) : 1;
    while (mine.size() < input->count)
      mine.push_back(factor * at(head.input, mine.size()));
  }
  std::vector<words> inputs(members);
  for (std::size_t other = 0; meaning.output(own) && other < members; ++other) {
    if (meaning.input(other) && !posts[other])
      return false;
    inputs[other] = posts[other].value_or(words{});
  }
  next.values = meaning.output(own) ? meaning.result(own, inputs) : words{};
  return true;
}

std::optional<report> worker::next_report() {
  if (outbox_.empty() || frozen || lost)
    return std::nullopt;
  // A ticket's failure comes before its end.
  const auto failure = std::ranges::find_if(
      outbox_, [](const report& each) { return std::holds_alternative<instruction_failed>(each); });
  if (failure == outbox_.end())
    return take_any(outbox_, shared_.random);
  const auto first = *failure;
  outbox_.erase(failure);
  return first;
}

bool worker::holds_communicator(team_id team) const {
  const auto closes = [&](const report& each) {
    const auto* over = std::get_if<closed>(&each);
    return over != nullptr && over->comm.team == team;
  };
  return std::ranges::any_of(comms_, [&](const auto& each) { return each.first.team == team; }) ||
         std::ranges::any_of(outbox_, closes);
}

void worker::fail_communicator(std::optional<team_id> team) {
  if (comms_.empty() || dead)
    return;
  const auto index = static_cast<std::ptrdiff_t>(below(shared_.random, comms_.size()));
  const auto comm = (team ? comms_.lower_bound({*team}) : std::next(comms_.begin(), index))->first;
  failed_.insert(comm);
  outbox_.emplace_back(comm_failed{
      comm, shared_.stormy && shared_.one_in(4) ? shortage::device_memory : shortage::none});
}

} // namespace regroup::sim
