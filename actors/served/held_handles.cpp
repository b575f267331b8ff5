#include "actors/served/held_handles.hpp"

#include "actors/served/grants.hpp"

namespace regroup::served {

std::shared_ptr<const void> held_handles::make_keeper(frame_kind release, std::uint64_t number) {
  return {this, [table = weak_from_this(), release, number](const void*) {
            if (const auto alive = table.lock())
              alive->release(release, number);
          }};
}

std::pair<std::uint64_t, bool> held_handles::number_for(const sequence& steps) {
  if (!steps.steps())
    return {0, false};
  const std::scoped_lock lock{mutex_};
  if (constexpr std::uint64_t runs_between_sweeps = 256; ++runs_ % runs_between_sweeps == 0)
    release_sequences(false);
  const auto known = sequences_.find(steps.steps());
  return known == sequences_.end() ? std::pair{last_sequence_ + 1, true}
                                   : std::pair{known->second.number, false};
}

void held_handles::add_sequence(const sequence& steps, std::size_t bytes) {
  const std::scoped_lock lock{mutex_};
  for (const bool all : {false, true}) {
    if (sequences_.size() == most_sequences || sequence_bytes_ + bytes > most_sequence_bytes)
      release_sequences(all);
  }
  sequences_[steps.steps()] = {++last_sequence_, bytes};
  sequence_bytes_ += bytes;
}

/// A sequence's end is not announced, but that of the last handle in it is. The server's copy of
/// the sequence would keep that alive.
void held_handles::release(frame_kind kind, std::uint64_t number) {
  if (to_server_->is_inherited())
    return;
  const std::scoped_lock lock{mutex_};
  release_sequences(false);
  to_server_->send(notice(kind, {number}));
}

void held_handles::release_sequences(bool all) {
  std::erase_if(sequences_, [&](const auto& each) {
    if (!all && !each.first.expired())
      return false;
    to_server_->send(notice(frame_kind::release_sequence, {each.second.number}));
    sequence_bytes_ -= each.second.bytes;
    return true;
  });
}

} // namespace regroup::served
