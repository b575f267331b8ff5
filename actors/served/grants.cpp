#include "actors/served/grants.hpp"

namespace regroup::served {
namespace {

auto find_granted(auto& table, std::uint64_t number) {
  const auto known = table.find(number);
  if (known == table.end())
    throw bad_frame{"it has named something that it does not hold"};
  return known;
}

void release_once(auto& table, std::uint64_t number) {
  if (const auto known = find_granted(table, number); --known->second.second == 0)
    table.erase(known);
}

} // namespace

void grants::grant(const any_buffer& whole) {
  const std::scoped_lock lock{mutex_};
  ++buffers_.try_emplace(whole.id().allocation.serial, whole, 0).first->second.second;
}

void grants::grant(const code_ptr& code) {
  const std::scoped_lock lock{mutex_};
  ++code_.try_emplace(code->id, code, 0).first->second.second;
}

void grants::define(std::uint64_t number, const sequence& steps, std::size_t bytes) {
  const std::scoped_lock lock{mutex_};
  if (sequences_.size() == most_sequences || sequence_bytes_ + bytes > most_sequence_bytes ||
      !sequences_.try_emplace(number, steps, bytes).second)
    throw bad_frame{"it holds too many sequences, or one twice"};
  sequence_bytes_ += bytes;
}

void grants::release(frame_kind kind, std::uint64_t number) {
  const std::scoped_lock lock{mutex_};
  if (kind == frame_kind::release_buffer)
    release_once(buffers_, number);
  else if (kind == frame_kind::release_code)
    release_once(code_, number);
  else
    sequence_bytes_ -= sequences_.extract(find_granted(sequences_, number)).mapped().second;
}

void grants::release_all() {
  const std::scoped_lock lock{mutex_};
  sequences_.clear();
  code_.clear();
  buffers_.clear();
}

std::optional<any_buffer> grants::buffer_of(const buffer_id& id) const {
  const std::scoped_lock lock{mutex_};
  const auto known = buffers_.find(id.allocation.serial);
  if (known == buffers_.end())
    return std::nullopt;
  const auto& whole = known->second.first;
  const bool same = whole.id().world == id.world && whole.id().allocation == id.allocation &&
                    whole.rank() == id.rank && whole.type() == id.type;
  return same ? std::optional{whole} : std::nullopt;
}

grants::code_ptr grants::code_of(std::uint64_t world, runtime::module_id id) const {
  const std::scoped_lock lock{mutex_};
  const auto known = code_.find(id);
  return known != code_.end() && known->second.first->world == world ? known->second.first
                                                                     : nullptr;
}

sequence grants::sequence_of(std::uint64_t number) const {
  const std::scoped_lock lock{mutex_};
  return find_granted(sequences_, number)->second.first;
}

std::size_t grants::buffers() const {
  const std::scoped_lock lock{mutex_};
  return buffers_.size();
}

} // namespace regroup::served
