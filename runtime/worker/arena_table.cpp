#include "runtime/worker/arena_table.hpp"

namespace regroup::runtime {

void arena_table::add(backend& device, const map_arena& what, shared_fd memory) {
  slot next{&device, what, *memory ? std::move(memory) : nullptr};
  next.what.address = own_process_ ? what.address : 0;
  if (!try_to_map(next) && !what.lent) {
    if (!next.memory)
      throw descriptor_missing{what.arena};
    unmap_unused();
    map(next);
  }
  if (!what.lent || (next.mapped && !own_process_))
    next.memory = {};
  // An arena's descriptor may be sent more than once, and an address in it may be in use by then.
  if (auto& known = arenas_[what.arena]; !known.memory && !known.mapped)
    known = std::move(next);
  recent_ = {};
}

void arena_table::remove(arena_id id) {
  arenas_.erase(id);
  recent_ = {};
}

void arena_table::seal(arena_id id) {
  const auto known = arenas_.find(id);
  if (known == arenas_.end())
    return;
  known->second.what.sealed = true;
  if (known->second.mapped)
    known->second.mapped->make_read_only();
}

std::byte* arena_table::look_up(place where, std::uint64_t bytes) {
  auto& found = arenas_.at(where.arena);
  found.used_in = round_;
  if (!found.mapped && !found.memory)
    throw descriptor_missing{where.arena};
  if (!found.mapped && !try_to_map(found)) {
    const auto map_part = [&] {
      parts_.push_back(found.device->map_part(*found.memory, where.offset, bytes));
      if (found.what.sealed)
        parts_.back()->make_read_only();
      return parts_.back()->base();
    };
    try {
      return map_part();
    } catch (const out_of_memory&) {
      unmap_unused();
    }
    if (!try_to_map(found))
      return map_part();
  }
  recent_[where.arena % recent_.size()] = {where.arena, found.mapped->base(), &found};
  return found.mapped->base() + where.offset;
}

void arena_table::map(slot& wanted) {
  wanted.mapped = wanted.device->map(*wanted.memory, wanted.what);
  if (wanted.what.sealed)
    wanted.mapped->make_read_only();
}

bool arena_table::try_to_map(slot& wanted) try {
  if (wanted.memory)
    map(wanted);
  return wanted.mapped != nullptr;
} catch (const out_of_memory&) {
  return false;
}

void arena_table::unmap_unused() {
  for (auto& [id, each] : arenas_) {
    if (each.memory && each.used_in != round_)
      each.mapped.reset();
  }
  recent_ = {};
}

} // namespace regroup::runtime
