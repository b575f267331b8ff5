#include "tools/chaos/model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace regroup::chaos {
namespace {

finding wrong(const action& what, std::string_view problem) {
  return {false, fmt::format("{}: {}", to_string(what), problem)};
}

bool in_place(const action& what, std::size_t member) {
  const auto input = what.input(member);
  const auto output = what.output(member);
  // A rank that joins a broadcast with no input cannot say otherwise.
  if (what.joined && what.what == verb::broadcast && !input)
    return true;
  return input && output && input->overlaps(*output);
}

/// Returns whether a fault, a deadline or a full world explains the error.
bool expected(errc code) {
  using enum errc;
  return code == deadline_exceeded || code == dependency_failed || code == data_lost ||
         code == interrupted || code == communicator_failed || code == rank_down ||
         code == out_of_memory || code == poisoned || code == cancelled || code == overloaded;
}

/// Finds the root and the peer among the ranks that are left in `ran`, if it could do without the
/// rest.
std::optional<finding> renumber(const action& named, action& ran) {
  const bool sends = named.what == verb::send_recv;
  if ((!named.may_shrink && !sends) || ran.ranks.empty())
    return wrong(named, "it ran on fewer ranks than it named");
  for (auto* member : {&ran.root, &ran.peer})
    *member = static_cast<std::size_t>(std::ranges::find(ran.ranks, named.ranks[*member]) -
                                       ran.ranks.begin());
  const bool rooted = named.what != verb::all_reduce && named.what != verb::step;
  if ((rooted && ran.root == ran.ranks.size()) || (sends && ran.peer == ran.ranks.size()))
    return wrong(named, "it ran without its root or its peer");
  return std::nullopt;
}

} // namespace

model::model(int ranks, std::size_t size)
    : size_{size}, cells_(static_cast<std::size_t>(ranks) * buffers_per_rank * size) {}

std::span<model::cell> model::cells(const extent& where) {
  const auto buffer = (static_cast<std::size_t>(where.rank) * buffers_per_rank) + where.buffer;
  return std::span{cells_}.subspan((buffer * size_) + where.offset, where.count);
}

void model::renew(rank_id rank, std::size_t buffer) {
  std::ranges::fill(cells({rank, buffer, 0, size_}), cell{});
}

void model::lose(rank_id rank, std::size_t buffer) {
  std::ranges::fill(cells({rank, buffer, 0, size_}), cell{0, certainty::lost});
}

void model::doubt(rank_id rank) {
  for (std::size_t buffer = 0; buffer < buffers_per_rank; ++buffer)
    doubt({rank, buffer, 0, size_});
}

model::certainty model::worst_input(const action& what) {
  auto worst = certainty::known;
  for (std::size_t member = 0; member < what.ranks.size(); ++member) {
    for (const auto& input : {what.input(member), what.factor(member)}) {
      if (input)
        worst = std::max(worst, std::ranges::max(cells(*input), {}, &cell::is).is);
    }
  }
  return worst;
}

std::optional<finding> model::settle_group(std::span<const action> group, const outcome& reply) {
  if (!reply.error || reply.error->effect == effect::committed) {
    for (const auto& each : group) {
      if (auto found = apply(each, reply))
        return found;
    }
    return std::nullopt;
  }
  const auto& what = group.front();
  const auto& why = *reply.error;
  bool all_known = true;
  for (const auto& each : group) {
    all_known &= worst_input(each) == certainty::known;
    spoil(each, why);
  }
  const bool blamed =
      what.users_code() && (why.code == errc::faulted || why.code == errc::task_failed);
  if ((why.effect == effect::outputs_lost) == why.lost.empty())
    return wrong(what,
                 fmt::format("it lists {} lost ranges, with {}", why.lost.size(), to_string(why)));
  if ((!expected(why.code) && !blamed) || (why.code == errc::data_lost && all_known) ||
      (why.code == errc::interrupted && what.guarded()))
    return wrong(what, "it failed with " + to_string(why));
  return std::nullopt;
}

std::optional<finding> model::apply(const action& named, const outcome& reply) {
  auto ran = named;
  const auto left_out = [&](rank_id rank) { return std::ranges::count(reply.ranks, rank) == 0; };
  if (named.what != verb::download && std::erase_if(ran.ranks, left_out) != 0) {
    if (auto found = renumber(named, ran))
      return found;
    for (std::size_t member = 0; member < named.ranks.size(); ++member) {
      const auto output = named.output(member);
      if (output && left_out(output->rank) && (named.users_code() || !in_place(named, member)))
        doubt(*output);
    }
  }
  if (worst_input(ran) == certainty::lost)
    return wrong(named, "it read a range that had been lost");
  if (ran.what == verb::download)
    return compare(ran, reply.data);

  std::vector<words> inputs(ran.ranks.size());
  for (std::size_t member = 0; member < ran.ranks.size(); ++member) {
    if (const auto input = ran.input(member))
      std::ranges::transform(cells(*input), std::back_inserter(inputs[member]), &cell::value);
    if (ran.scaled == scaling::none)
      continue;
    const auto held = ran.factor(member);
    const word factor = held ? cells(*held).front().value : ran.factor_value(member);
    for (auto& each : inputs[member])
      each *= factor;
  }
  for (std::size_t member = 0; member < ran.ranks.size(); ++member) {
    if (const auto output = ran.output(member))
      std::ranges::transform(ran.result(member, inputs), cells(*output).begin(),
                             [](word value) { return cell{value}; });
  }
  return std::nullopt;
}

std::optional<finding> model::compare(const action& what, const words& data) {
  const auto due = cells({what.ranks.front(), what.from, what.offset, what.block});
  if (data.size() != due.size())
    return wrong(what, fmt::format("it gave {} words", data.size()));
  std::size_t differing = 0;
  std::size_t first = 0;
  for (std::size_t i = 0; i < due.size(); ++i) {
    // From here on the model believes it, so that one mistake is found once.
    if (std::exchange(due[i].value, data[i]) != data[i] && differing++ == 0)
      first = i;
  }
  if (differing == 0)
    return std::nullopt;
  return finding{
      differing != due.size(),
      wrong(what, fmt::format("{} words are wrong, from word {}", differing, first)).text};
}

void model::spoil(const action& what, const failure& why) {
  for (std::size_t member = 0; member < what.ranks.size(); ++member) {
    const auto output = what.output(member);
    if (!output || why.effect == effect::not_started)
      continue;
    const bool guarded = what.guarded() && in_place(what, member);
    const bool lost = why.effect == effect::outputs_lost;
    // The error does not say who had been left out, or whether a poisoned request had committed.
    if (guarded && !what.users_code() ? lost && why.code == errc::poisoned : what.may_shrink)
      doubt(*output);
    else if (!guarded && lost)
      std::ranges::fill(cells(*output), cell{0, certainty::lost});
  }
}

void model::doubt(const extent& where) {
  for (auto& each : cells(where))
    each.is = std::max(each.is, certainty::unsure);
}

} // namespace regroup::chaos
