#pragma once

#include "tools/chaos/action.hpp"

#include <regroup/failure.hpp>

#include <span>

namespace regroup::chaos {

/// A reply.
struct outcome {
  std::optional<failure> error{};
  /// Who took part, as the reply says.
  std::vector<rank_id> ranks{};
  /// A download has returned these words.
  words data{};
};

struct finding {
  /// Part of the data is right and part is not, as opposed to any other wrong reply.
  bool torn = false;
  std::string text;
};

/// What the contract says one owner's buffers hold, in plain loops that share nothing with the
/// library. It is given that owner's actions in the order in which they were sent.
class model {
public:
  /// Buffers start as zeroes.
  model(int ranks, std::size_t size);

  /// Applies what the reply says has happened, and returns how that breaks the contract, if it
  /// does.
  std::optional<finding> settle(const action& what, const outcome& reply) {
    return settle_group({&what, 1}, reply);
  }

  /// Settles actions with one reply, of which none writes what another uses.
  std::optional<finding> settle_group(std::span<const action> group, const outcome& reply);

  /// The buffer has been replaced by a new one.
  void renew(rank_id rank, std::size_t buffer);

  /// The buffer has been lost with its node.
  void lose(rank_id rank, std::size_t buffer);

  /// All of the rank's buffers may have been.
  void doubt(rank_id rank);

private:
  /// An `unsure` word may be lost, and else has its value.
  enum class certainty : std::uint8_t { known, unsure, lost };

  struct cell {
    word value = 0;
    certainty is = certainty::known;
  };

  std::span<cell> cells(const extent& where);
  certainty worst_input(const action& what);
  std::optional<finding> apply(const action& named, const outcome& reply);
  std::optional<finding> compare(const action& what, const words& data);
  void spoil(const action& what, const failure& why);
  void doubt(const extent& where);

  std::size_t size_;
  std::vector<cell> cells_;
};

} // namespace regroup::chaos
