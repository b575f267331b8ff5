// The simulated client's collectives: alone, in groups, joined by name, and with PreMulSum.

#include "tests/simulator/client.hpp"

#include <algorithm>

namespace regroup::sim {
namespace {

using namespace runtime;
using chaos::action;
using chaos::verb;

work_kind kind_of(verb what) {
  using enum work_kind;
  constexpr std::array kinds{send_recv,  all_reduce, reduce,  broadcast, reduce_scatter,
                             all_gather, gather,     scatter, all_to_all};
  return kinds.at(static_cast<std::size_t>(what) - static_cast<std::size_t>(verb::send_recv));
}

/// The lists that a `collective_call` points to.
struct call_lists {
  std::vector<buffer_id> inputs;
  std::vector<buffer_id> outputs;
  std::vector<factor> factors;

  template <class Naming>
  void add(const action& what, std::size_t member, Naming id_of) {
    if (const auto input = what.input(member))
      inputs.push_back(id_of(*input));
    if (const auto output = what.output(member))
      outputs.push_back(id_of(*output));
    if (const auto held = what.factor(member))
      factors.push_back({dtype::u32, 0, id_of(*held)});
    else if (what.scaled == chaos::scaling::by_value)
      factors.push_back({dtype::u32, what.factor_value(member)});
  }

  collective_call call(const action& what) const {
    return {kind_of(what.what),
            what.reduction,
            what.ranks[what.root],
            what.what == verb::send_recv ? what.ranks[what.peer] : no_rank,
            inputs,
            outputs,
            !factors.empty(),
            factors};
  }
};

/// Every rank has a part in these, so a simulated worker can number them as its peers do.
bool fits_group(const action& what) {
  return what.what > verb::send_recv && !what.users_code() && !what.joined;
}

bool conflict(const action& a, const action& b) {
  bool found = a.reads_output_of(b) || b.reads_output_of(a);
  for (std::size_t member = 0; member < a.ranks.size(); ++member) {
    const auto first = a.output(member);
    const auto second = b.output(member);
    found |= first && second && first->overlaps(*second);
  }
  return found;
}

} // namespace

void client::maybe_scale(action& what) {
  const bool reduces = what.what == verb::all_reduce || what.what == verb::reduce ||
                       what.what == verb::reduce_scatter;
  if (reduces && what.reduction == op::sum && shared_.one_in(2))
    what.scaled = shared_.one_in(2) ? chaos::scaling::by_value : chaos::scaling::by_buffer;
}

/// Returns the actions that go with `first`, which are often none.
std::vector<action> client::random_group(const action& first) {
  std::vector<action> others;
  for (int tries = fits_group(first) && shared_.one_in(3) ? 12 : 0; tries != 0; --tries) {
    auto next = chaos::random_action(shared_.random, first.ranks, size_);
    next.all_or_nothing = first.all_or_nothing;
    next.may_shrink = first.may_shrink;
    maybe_scale(next);
    const auto in_the_way = [&](const action& other) { return conflict(next, other); };
    if (fits_group(next) && !in_the_way(first) && std::ranges::none_of(others, in_the_way))
      others.push_back(std::move(next));
  }
  return others;
}

void client::submit_collective(const terms& terms, const manner& how) {
  auto& sent = requests_.back();
  const auto& a = sent.what;
  const auto name = [&](const chaos::extent& where) { return id_of(where); };
  if (!a.joined) {
    std::vector<call_lists> lists(1 + sent.others.size());
    std::vector<collective_call> calls;
    for (auto& own : lists) {
      const auto& each = calls.empty() ? a : sent.others[calls.size() - 1];
      for (std::size_t member = 0; member < each.ranks.size(); ++member)
        own.add(each, member, name);
      calls.push_back(own.call(each));
    }
    cluster_.input([&](auto& core) { core.collective(terms, how.team, calls); });
    return;
  }
  // Under `shrink`, a rank that is down is excused from the round.
  const auto comes = [&](rank_id rank) {
    return settings_.on_rank_loss == loss_policy::fail || !a.may_shrink || !cluster_.down(rank);
  };
  sent.owed = static_cast<std::size_t>(std::ranges::count_if(a.ranks, comes));
  if (sent.owed == 0)
    sent.reply = {failure{errc::rank_down}};
  for (std::size_t member = 0; member < a.ranks.size(); ++member) {
    call_lists own;
    own.add(a, member, name);
    if (comes(a.ranks[member]))
      cluster_.input(
          [&](auto& core) { core.join(terms, how.team, "step", a.ranks[member], own.call(a)); });
  }
}

} // namespace regroup::sim
