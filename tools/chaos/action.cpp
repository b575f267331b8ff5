#include "tools/chaos/action.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

namespace regroup::chaos {
namespace {

using enum verb;

bool wide_input(verb what) {
  return what == reduce_scatter || what == scatter || what == all_to_all;
}

bool wide_output(verb what) {
  return what == all_gather || what == gather || what == all_to_all;
}

/// In place, the narrow side is the member's own block of the wide one.
extent side_of(const action& of, std::size_t member, std::size_t buffer, bool wide,
               bool other_wide) {
  const bool inside = of.from == of.to && other_wide;
  return {of.ranks[member], buffer, of.offset + (inside ? member * of.block : 0),
          wide ? of.block * of.ranks.size() : of.block};
}

word combine(op reduction, word a, word b) {
  switch (reduction) {
  case op::prod: return a * b;
  case op::min: return std::min(a, b);
  case op::max: return std::max(a, b);
  default: return a + b;
  }
}

words mixed(words data, word key) {
  for (auto& each : data)
    each = each + each + each + key;
  return data;
}

words random_words(std::mt19937_64& random, std::size_t count) {
  words data(count);
  std::ranges::generate(data, [&] { return static_cast<word>(random()); });
  return data;
}

} // namespace

std::optional<extent> action::input(std::size_t member) const {
  const bool root_only = what == broadcast || what == scatter || what == send_recv;
  if (what == upload || what == verb::fill || (root_only && member != root))
    return std::nullopt;
  return side_of(*this, member, from, wide_input(what), wide_output(what));
}

std::optional<extent> action::output(std::size_t member) const {
  if (what == download || ((what == reduce || what == gather) && member != root) ||
      (what == send_recv && member != peer))
    return std::nullopt;
  const auto buffer = ranks[member] == apart ? (to + 1) % buffers_per_rank : to;
  return side_of(*this, member, buffer, wide_output(what), wide_input(what));
}

std::optional<extent> action::factor(std::size_t member) const {
  if (scaled != scaling::by_buffer)
    return std::nullopt;
  const auto next = (from + 1) % buffers_per_rank;
  return extent{ranks[member], next != to ? next : (next + 1) % buffers_per_rank, offset, 1};
}

bool action::reads_output_of(const action& earlier) const {
  for (std::size_t a = 0; a < earlier.ranks.size(); ++a) {
    const auto written = earlier.output(a);
    for (std::size_t b = 0; written && b < ranks.size(); ++b) {
      for (const auto& read : {input(b), factor(b)}) {
        if (read && read->overlaps(*written))
          return true;
      }
    }
  }
  return false;
}

words action::result(std::size_t member, const std::vector<words>& inputs) const {
  if (what == upload)
    return data;
  if (what == verb::fill)
    return words(block, key); // NOLINT(modernize-return-braced-init-list): that would be two words
  if (what == mix)
    return mixed(inputs.front(), key);
  if (what == step) {
    std::vector<words> before(inputs.size());
    std::ranges::transform(inputs, before.begin(),
                           [&](const words& each) { return mixed(each, key); });
    const action middle{.what = all_reduce, .reduction = reduction, .block = block};
    return mixed(middle.exchanged(member, before), key + 1);
  }
  return exchanged(member, inputs);
}

words action::exchanged(std::size_t member, const std::vector<words>& inputs) const {
  const auto first = wide_input(what) ? member * block : 0;
  const auto block_of = [&](const words& whole) { return std::span{whole}.subspan(first, block); };
  words out;
  if (what == all_reduce || what == reduce || what == reduce_scatter) {
    out.assign(block_of(inputs[0]).begin(), block_of(inputs[0]).end());
    for (const auto& next : std::span{inputs}.subspan(1)) {
      for (std::size_t i = 0; i < block; ++i)
        out[i] = combine(reduction, out[i], next[first + i]);
    }
    for (auto& sum : out)
      sum /= reduction == op::avg ? static_cast<word>(inputs.size()) : 1;
    return out;
  }
  for (const auto& next : inputs) {
    if (!next.empty())
      out.insert(out.end(), block_of(next).begin(), block_of(next).end());
  }
  return out;
}

std::string to_string(const action& what) {
  constexpr std::array names{"upload",     "download",   "copy",    "fill",       "mix",
                             "send_recv",  "all_reduce", "reduce",  "broadcast",  "reduce_scatter",
                             "all_gather", "gather",     "scatter", "all_to_all", "step"};
  return fmt::format("{} on {} ranks from rank {}, buffer {} to {}, blocks of {} at {}",
                     names.at(static_cast<std::size_t>(what.what)), what.ranks.size(),
                     what.ranks.front(), what.from, what.to, what.block, what.offset);
}

action random_action(std::mt19937_64& random, const std::vector<rank_id>& team, std::size_t size) {
  constexpr auto verbs = static_cast<std::size_t>(step) + 1;
  constexpr std::array favourites{all_reduce, all_reduce, all_reduce, mix, mix, step};
  const auto pick = below(random, verbs + favourites.size());
  action made{pick < verbs ? static_cast<verb>(pick) : favourites.at(pick - verbs), team};
  if (!made.collective())
    made.ranks = {team[below(random, team.size())]};
  made.root = below(random, made.ranks.size());
  made.peer = below(random, made.ranks.size());
  // Minima, maxima and products make buffers uniform, in which a misplaced word would not show.
  constexpr std::array ops{op::sum, op::sum, op::sum, op::sum, op::avg, op::max, op::min, op::prod};
  made.reduction = ops.at(below(random, ops.size()));

  const auto blocks = wide_input(made.what) || wide_output(made.what) ? team.size() : 1;
  made.block = below(random, 2) == 0 ? size / blocks : 1 + below(random, size / blocks);
  made.offset = below(random, size - (made.block * blocks) + 1);
  const bool may_alias = made.what == mix || (made.what > send_recv && made.what != all_to_all);
  made.from = below(random, buffers_per_rank);
  made.to = may_alias && below(random, 2) == 0
                ? made.from
                : (made.from + 1 + below(random, buffers_per_rank - 1)) % buffers_per_rank;
  made.all_or_nothing = below(random, 8) != 0;
  made.key = static_cast<word>(random());
  made.replayable = below(random, 4) != 0;
  made.priority = below(random, 4) == 0 ? priority::high : priority::normal;
  if (made.what == upload)
    made.data = random_words(random, made.block);
  return made;
}

action upload_all(std::mt19937_64& random, rank_id rank, std::size_t buffer, std::size_t size) {
  return {.what = upload,
          .ranks = {rank},
          .block = size,
          .to = buffer,
          .data = random_words(random, size)};
}

action download_all(rank_id rank, std::size_t buffer, std::size_t size) {
  return {.what = download, .ranks = {rank}, .block = size, .from = buffer};
}

} // namespace regroup::chaos
