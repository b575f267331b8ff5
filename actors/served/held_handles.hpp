#pragma once

#include "actors/served/channel.hpp"

#include <regroup/compute.hpp>

#include <map>

namespace regroup::served {

/// Owns a client's list of the sequences that its server has, and tells the server what the client
/// lets go of. Any thread may use it, but only one at a time may send requests.
class held_handles : public std::enable_shared_from_this<held_handles> {
public:
  explicit held_handles(std::shared_ptr<channel> to_server) : to_server_{std::move(to_server)} {}

  /// The server hears when the result and its copies are gone.
  std::shared_ptr<const void> make_keeper(frame_kind release, std::uint64_t number);

  /// Returns the sequence's number, which is 0 for one with no list, and whether that is new.
  std::pair<std::uint64_t, bool> number_for(const sequence& steps);
  /// Call this before the frame is sent that has such a new number.
  void add_sequence(const sequence& steps, std::size_t bytes);

private:
  struct known_sequence {
    std::uint64_t number;
    std::size_t bytes;
  };

  void release(frame_kind kind, std::uint64_t number);
  void release_sequences(bool all);

  std::shared_ptr<channel> to_server_;
  std::mutex mutex_;
  std::map<std::weak_ptr<const void>, known_sequence, std::owner_less<>> sequences_;
  std::uint64_t runs_ = 0;
  std::uint64_t last_sequence_ = 0;
  std::size_t sequence_bytes_ = 0;
};

} // namespace regroup::served
