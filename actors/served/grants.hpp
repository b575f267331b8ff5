#pragma once

#include "actors/served/wire.hpp"
#include "runtime/service/loaded_code.hpp"

#include <regroup/compute.hpp>

#include <mutex>
#include <unordered_map>

namespace regroup::served {

/// A client keeps to these limits by releasing sequences, which it sends again when it needs them.
inline constexpr std::size_t most_sequences = 1024;
inline constexpr std::size_t most_sequence_bytes = largest_request;

/// Owns a handle to each buffer, piece of code and sequence that one client holds. Its requests can
/// name no others. Any thread may use it, and it throws `bad_frame`.
class grants {
public:
  using code_ptr = std::shared_ptr<const detail::loaded_code>;

  // Each grant is released once. The buffer is a whole allocation.
  void grant(const any_buffer& whole);
  void grant(const code_ptr& code);
  void define(std::uint64_t number, const sequence& steps, std::size_t bytes);
  void release(frame_kind kind, std::uint64_t number);
  void release_all();

  std::optional<any_buffer> buffer_of(const buffer_id& id) const;
  /// Returns null for code that has not been granted.
  code_ptr code_of(std::uint64_t world, runtime::module_id id) const;
  sequence sequence_of(std::uint64_t number) const;

  std::size_t buffers() const;

private:
  /// The number is that of the grants, or for a sequence of its bytes.
  template <class Handle>
  using table = std::unordered_map<std::uint64_t, std::pair<Handle, std::size_t>>;

  mutable std::mutex mutex_;
  table<any_buffer> buffers_;
  table<code_ptr> code_;
  table<sequence> sequences_;
  std::size_t sequence_bytes_ = 0;
};

} // namespace regroup::served
