// The local workers' part in users' code, and in telling which spares have all of it loaded.

#include "runtime/link/instruction.hpp"
#include "runtime/pool/local_workers.hpp"

#include <algorithm>
#include <filesystem>
#include <mutex>

namespace regroup::runtime {
namespace {

/// Whether a library of this file name has been loaded with other contents. All worlds count, since
/// workers that are threads share the loader, which never lets go of some libraries.
bool is_later_build(const std::filesystem::path& library, std::uint64_t identity) {
  static std::mutex mutex;
  static auto& first_builds = *new std::map<std::string, std::uint64_t>; // worlds may outlive main
  const std::scoped_lock lock{mutex};
  return identity != 0 &&
         first_builds.try_emplace(library.filename(), identity).first->second != identity;
}

} // namespace

void local_workers::add_module(module_id module, module_kind kind, std::string_view contents) {
  kept_module next{{module, kind}};
  if (kind != module_kind::library && kind != module_kind::refused)
    next.file = std::make_shared<unique_fd>(module_file::create(kind, contents));
  else
    next.text = contents;
  if (kind == module_kind::library) {
    // Handles to one version of a file share its copy, and so its variables.
    const auto path = library_text{contents}.path;
    next.offer.identity = stamp_of(path).value_or(file_stamp{}).identity;
    next.offer.isolated = is_later_build(path, next.offer.identity);
    const auto same = std::ranges::find(
        modules_, next.offer.identity, [](const auto& each) { return each.second.offer.identity; });
    next.file = same != modules_.end() && next.offer.identity != 0
                    ? same->second.file
                    : std::make_shared<unique_fd>(create_open_memory_file("regroup-library"));
  }
  keep_module(std::move(next));
}

void local_workers::keep_module(kept_module next) {
  const auto module = next.offer.module;
  const auto& kept = modules_[module] = std::move(next);
  for_each_connection([&](connection& each) { offer(each, kept); });
  tending_ = true;
}

void local_workers::warm_module(module_id module) {
  modules_.at(module).warm = true;
  for (auto& spare : spares_)
    load_in_spare(spare, modules_.at(module));
}

void local_workers::load_in_spare(connection& spare, const kept_module& kept) {
  if (!kept.is_for(spare.rank))
    return;
  if (!kept.together || spare.group) {
    instruct(spare, kept.offer.kind == module_kind::sequence ? opcode::prepare : opcode::load,
             kept.offer.module);
    return;
  }
  spare.lacks_group = tending_ = true;
  spare.worker->set_warm(false);
}

void local_workers::drop_module(module_id module) {
  modules_.erase(module);
  for_each_connection([&](connection& each) {
    if (each.worker && partners_of(each.rank).empty()) {
      each.group.reset();
      each.lacks_group = false;
    }
    instruct(each, opcode::unload, module);
  });
}

int local_workers::spares(rank_id rank) const {
  return static_cast<int>(std::ranges::count_if(spares_, [&](const connection& each) {
    return each.rank == rank && each.warm() && each.worker->state() == life::running;
  }));
}

void local_workers::offer(connection& to, const kept_module& kept) {
  if (!kept.is_for(to.rank))
    return;
  auto what = kept.offer;
  what.member =
      static_cast<std::uint16_t>(std::ranges::find(kept.ranks, to.rank) - kept.ranks.begin());
  what.members = static_cast<std::uint16_t>(kept.ranks.size());
  guarded(to, [&](link& worker) { worker.send(what, bytes_of(kept.text), kept.file); });
  for (const auto& [wish, arena] : kept.buffers)
    give_buffer(to, wish, arena);
}

/// A worker that is needed at once loads each module when a request needs it, and a fault in that
/// is then the request's.
void local_workers::offer_modules(connection& to) {
  for (const auto& [id, kept] : modules_) {
    offer(to, kept);
    if (kept.warm && to.generation == 0)
      load_in_spare(to, kept);
  }
}

void local_workers::instruct(connection& to, opcode code, module_id module) {
  std::vector<std::byte> tail;
  encode(tail, {.code = code, .module = module}, {});
  const work_item head{.ticket = {.entry = static_cast<std::uint32_t>(module)},
                       .what = {.kind = work_kind::instruction},
                       .queue = queue_id::loading};
  guarded(to, [&](link& worker) {
    ++to.instructions;
    worker.set_warm(false);
    worker.send(head, tail, {});
  });
  tending_ = true;
}

/// Returns whether the report was the answer to an `instruct`. A spare that has failed to load a
/// module stays, since the load may succeed once it has taken over, but it does not count.
bool local_workers::take_own_report(connection& from, const report& what, std::string_view tail) {
  const auto* done = std::get_if<finished>(&what);
  const auto* failed = std::get_if<instruction_failed>(&what);
  if ((done == nullptr || done->ticket.attempt != 0) &&
      (failed == nullptr || failed->ticket.attempt != 0))
    return false;
  from.instructions -= std::min(from.instructions, 1U);
  if (failed != nullptr && failed->stuck != 0)
    from.worker->kill(
        {"an actor failed to start in it: " + std::string{tail}, fault_reason::start_failed});
  if (failed != nullptr)
    from.unloaded.insert(failed->ticket.entry);
  else
    from.unloaded.erase(done->ticket.entry);
  from.worker->set_warm(from.warm());
  return true;
}

} // namespace regroup::runtime
