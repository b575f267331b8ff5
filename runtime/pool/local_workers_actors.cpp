// The local workers' part in Python actors: their buffers, and their process groups.

#include "runtime/pool/local_workers.hpp"

#include <fmt/core.h>

namespace regroup::runtime {

void local_workers::add_actor(module_id actor, std::span<const rank_id> ranks, bool together,
                              bool restored, std::string_view image) {
  keep_module({.offer = {.module = actor, .kind = module_kind::actor, .restored = restored},
               .file = std::make_shared<unique_fd>(module_file::create(module_kind::actor, image)),
               .ranks = {ranks.begin(), ranks.end()},
               .together = together});
  for (const auto rank : ranks)
    seat(current(rank));
}

time_point local_workers::call_due() const {
  time_point latest{};
  for (const auto& each : ranks_)
    latest = std::max(latest, each.worker ? each.worker->call_due() : latest);
  return latest;
}

void local_workers::offer_buffer(const buffer_wish& wish, arena_id arena) {
  modules_.at(wish.what.module).buffers.emplace_back(wish, arena);
  for_each_connection([&](connection& each) { give_buffer(each, wish, arena); });
  tending_ = true;
}

void local_workers::give_buffer(connection& to, const buffer_wish& wish, arena_id arena) {
  if (to.rank == wish.rank)
    guarded(to, [&](link& worker) {
      worker.send(wish.what, bytes_of(wish.name),
                  arena != 0 ? arenas_.all().at(arena).descriptor : nullptr);
    });
}

void local_workers::refuse_buffer(const buffer_wish& wish, const failure& why) {
  const actor_buffer_refused refusal{wish.what.module, static_cast<std::uint32_t>(why.code)};
  for_each_serving([&](connection& each) {
    if (each.rank == wish.rank)
      guarded(each, [&](link& worker) { worker.send(refusal, bytes_of(why.cause), {}); });
  });
}

/// Returns the ranks whose workers form a group with this one's, itself included, or else none.
std::span<const rank_id> local_workers::partners_of(rank_id rank) const {
  for (const auto& [id, kept] : modules_) {
    if (kept.together && kept.is_for(rank))
      return kept.ranks;
  }
  return {};
}

/// Without a file, each member fails to load its actors, and says why.
std::shared_ptr<const local_workers::process_group> local_workers::make_group() {
  shared_fd file;
  try {
    file = std::make_shared<unique_fd>(create_open_memory_file("regroup-group"));
  } catch (const std::system_error&) {
    file.reset();
  }
  return std::make_shared<const process_group>(process_group{++last_group_, std::move(file)});
}

void local_workers::join(connection& worker, std::shared_ptr<const process_group> group) {
  guarded(worker, [&](link& own) { own.send(join_group{group->id}, {}, group->file); });
  worker.group = std::move(group);
  worker.lacks_group = false;
}

/// Puts a rank's current worker into the group of its partners' workers. One that cannot belong to
/// it is ended before the ledger hears of it, and its rank takes another.
void local_workers::seat(connection& next) {
  const auto partners = next.worker ? partners_of(next.rank) : std::span<const rank_id>{};
  if (partners.empty())
    return;
  const auto other = std::ranges::find_if(
      partners, [&](rank_id rank) { return rank != next.rank && current(rank).group; });
  const auto serving = other == partners.end() ? next.group : current(*other).group;
  const bool has_member = serving && std::ranges::any_of(spares_, [&](const connection& spare) {
                            return spare.rank == next.rank && spare.group == serving;
                          });
  if (next.group ? next.group != serving : has_member)
    next.worker->kill(
        {"its partners are of another process group", fault_reason::requested, blame::nobody});
  if (next.worker->state() != life::running)
    detach(next);
  else if (!next.group)
    join(next, serving ? serving : make_group());
}

void local_workers::group_spares() {
  const auto is_free = [](const connection& spare) {
    return spare.lacks_group && spare.worker->state() == life::running;
  };
  for (const auto& first : spares_) {
    const auto partners = is_free(first) ? partners_of(first.rank) : std::span<const rank_id>{};
    std::vector<connection*> members;
    for (const auto rank : partners) {
      const auto found = std::ranges::find_if(
          spares_, [&](const connection& spare) { return spare.rank == rank && is_free(spare); });
      if (found != spares_.end())
        members.push_back(&*found);
    }
    if (members.empty() || members.size() != partners.size())
      continue;
    const auto group = make_group();
    for (auto* member : members) {
      join(*member, group);
      for (const auto& [id, kept] : modules_) {
        if (kept.together && kept.warm)
          load_in_spare(*member, kept);
      }
    }
  }
}

/// The ledger hears at once that the current workers are lost, so that it gives no call to some of
/// this group and some of the next.
void local_workers::end_group(const std::shared_ptr<const process_group>& group, rank_id ended) {
  const auto leaves = [&](connection& each) {
    if (each.group != group)
      return false;
    each.group.reset();
    each.worker->kill({fmt::format("its process group lost the worker of rank {}", ended),
                       fault_reason::requested, blame::nobody});
    return true;
  };
  std::ranges::for_each(spares_, leaves);
  for (auto& each : ranks_) {
    if (leaves(each))
      set_aside(each);
  }
}

} // namespace regroup::runtime
