#pragma once

// Random requests on a few buffers of integers, which every engine must get exactly right.

#include <regroup/dtype.hpp>
#include <regroup/ids.hpp>

#include <optional>
#include <random>
#include <string>
#include <vector>

namespace regroup::chaos {

using word = std::uint32_t;
using words = std::vector<word>;

/// Each rank has this many buffers of one size.
inline constexpr std::size_t buffers_per_rank = 3;

enum class verb : std::uint8_t {
  upload,
  download,
  copy,
  fill,
  /// A task or a kernel, which gives each word three times its value plus the key.
  mix,
  send_recv,
  all_reduce,
  reduce,
  broadcast,
  reduce_scatter,
  all_gather,
  gather,
  scatter,
  all_to_all,
  /// A sequence: on each rank a mix, then an all-reduce of its output, and a mix of that.
  step,
};

/// How a sum gets the factors that make it a PreMulSum.
enum class scaling : std::uint8_t { none, by_value, by_buffer };

struct extent {
  rank_id rank = 0;
  std::size_t buffer = 0;
  std::size_t offset = 0;
  std::size_t count = 0;

  bool overlaps(const extent& other) const {
    return rank == other.rank && buffer == other.buffer && offset < other.offset + other.count &&
           other.offset < offset + count;
  }
};

struct action {
  verb what = verb::download;
  /// The team, or the one rank of a request that is not collective.
  std::vector<rank_id> ranks{};
  /// Members, not ranks.
  std::size_t root = 0;
  std::size_t peer = 0;
  op reduction = op::sum;
  std::size_t block = 1;
  /// Buffers. With one for both, the action is in place.
  std::size_t from = 0;
  std::size_t to = 0;
  std::size_t offset = 0;
  bool all_or_nothing = true;
  bool may_shrink = false;
  /// Each rank sends its own part.
  bool joined = false;
  /// An upload writes these words.
  words data{};
  /// A fill, a mix or a step uses this. With a rank added, it is that rank's factor by value.
  word key = 0;
  bool replayable = false;
  regroup::priority priority = priority::normal;
  scaling scaled = scaling::none;
  /// In an all-reduce in place, this rank alone has its output in the next buffer.
  rank_id apart = no_rank;

  bool collective() const { return what >= verb::send_recv; }
  bool users_code() const { return what == verb::mix || what == verb::step; }
  bool computes() const { return users_code() || what == verb::fill; }
  /// Returns whether what it overwrites in place survives its failure.
  bool guarded() const { return all_or_nothing && (replayable || !users_code()); }
  std::optional<extent> input(std::size_t member) const;
  std::optional<extent> output(std::size_t member) const;
  /// The word that holds a member's factor, if it is scaled by buffer.
  std::optional<extent> factor(std::size_t member) const;
  word factor_value(std::size_t member) const { return key + static_cast<word>(ranks[member]); }
  /// Returns whether it uses what `earlier` writes, as an input or a factor.
  bool reads_output_of(const action& earlier) const;

  /// What a member's output is to be. `inputs` has an item for each member, which may be empty.
  words result(std::size_t member, const std::vector<words>& inputs) const;
  /// Returns a member's output, for an action that only moves or reduces.
  words exchanged(std::size_t member, const std::vector<words>& inputs) const;
};

std::string to_string(const action& what);

/// The standard's distributions differ between libraries, and its engines do not.
inline std::size_t below(std::mt19937_64& random, std::size_t bound) {
  return random() % bound;
}

/// `size` is that of a buffer, and at least that of the team.
action random_action(std::mt19937_64& random, const std::vector<rank_id>& team, std::size_t size);

action upload_all(std::mt19937_64& random, rank_id rank, std::size_t buffer, std::size_t size);
action download_all(rank_id rank, std::size_t buffer, std::size_t size);

} // namespace regroup::chaos
