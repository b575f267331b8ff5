// A load makes new buffers, and several threads fill them: each reads a piece into one of its two
// host buffers while the other is being copied.

#include "runtime/service/checkpoints/plans.hpp"
#include "runtime/service/request_broker.hpp"
#include "runtime/storage/refuse.hpp"

#include <sched.h>

namespace regroup::service::checkpoints {
namespace {

constexpr std::uint64_t piece_bytes = 4 * runtime::mib;

/// More threads than this outrun the bus.
std::size_t count_readers() {
  constexpr int most = 8;
  cpu_set_t allowed;
  const int cores =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : most;
  return static_cast<std::size_t>(std::min(cores, most));
}

/// Owns a load from the opening of its files until its buffers are full.
class loading {
public:
  loading(const load& request, int world_size, job_state& job)
      : job_{job}, source_{storage::open_checkpoint(request.path)},
        plan_{plan_load(request, source_, world_size)} {
    if (request.unnamed)
      return;
    awaited<done> checked;
    job_.in_world([all = std::vector<named_buffer>{plan_.begin(), plan_.end()},
                   replaces = request.replace, tell = checked.handler()](const world_parts& world) {
      const auto taken = world.names.check_all(all, replaces);
      tell(taken ? result<done>{*taken} : done{});
    });
    checked.take();
  }

  job_result run() {
    std::map<std::pair<rank_id, dtype>, std::vector<stored_buffer*>> alike;
    job_result loaded;
    for (auto& each : plan_) {
      alike[{each.buffer.rank(), each.buffer.type()}].push_back(&each);
      loaded.bytes += each.buffer.bytes();
    }
    for (const auto& [kind, buffers] : alike)
      fill_all(buffers, kind.first, kind.second);
    seal_all();
    loaded.buffers.assign(plan_.begin(), plan_.end());
    std::ranges::sort(loaded.buffers, {}, [](const named_buffer& each) {
      return std::pair{each.buffer.rank(), std::string_view{each.name}};
    });
    return loaded;
  }

private:
  struct piece {
    file_runs runs;
    awaited<any_buffer> of;
    element_range elements;
  };

  template <class Request>
  awaited<typename Request::reply> ask(Request request) const {
    job_.check_wanted();
    request.options.deadline = job_.deadline;
    awaited<typename Request::reply> reply;
    job_.in_world([request, tell = reply.handler()](const world_parts& world) {
      if constexpr (std::same_as<Request, allocate>)
        world.broker.allocate_apart(request, tell);
      else
        world.broker.submit(request, tell);
    });
    return reply;
  }

  /// The reading begins while later buffers are still being made.
  void fill_all(std::span<stored_buffer* const> buffers, rank_id rank, dtype type) const {
    const auto most = piece_bytes / size_of(type);
    std::size_t total = 0;
    for (const auto* each : buffers)
      total += each->buffer.count();
    const auto readers = std::min(count_readers(), (total / most) + 1);
    const auto share = 2 * std::min(total, most);
    const auto staging = ask(allocate_host{rank, type, readers * share}).take();

    std::vector<awaited<any_buffer>> made;
    std::vector<piece> pieces;
    for (const auto* each : buffers) {
      const auto count = each->buffer.count();
      made.push_back(ask(allocate{rank, type, count}));
      for (std::size_t offset = 0; offset < count; offset += most)
        pieces.push_back({each->runs, made.back(), {offset, std::min(most, count - offset)}});
    }
    std::atomic<std::size_t> next{0};
    const auto read = [&](std::size_t reader) {
      try {
        fill_some(pieces, next, staging.slice(reader * share, share));
      } catch (...) {
        next = pieces.size();
        throw;
      }
    };
    // The threads inherit this one's signal mask, and their futures wait for them.
    std::vector<std::future<void>> others;
    while (others.size() + 1 < readers)
      others.push_back(std::async(std::launch::async, read, others.size() + 1));
    read(0);
    for (auto& each : others)
      each.get();
    for (std::size_t i = 0; i < made.size(); ++i)
      buffers[i]->buffer = made[i].take();
  }

  void fill_some(std::span<piece> pieces, std::atomic<std::size_t>& next,
                 const host_buffer& staging) const {
    std::array<awaited<done>, 2> copies;
    for (std::size_t turn = 0, i = 0; (i = next++) < pieces.size(); turn = 1 - turn) {
      if (copies.at(turn).is_due())
        copies.at(turn).take();
      auto& own = pieces[i];
      const auto from = staging.slice(turn * staging.count() / 2, own.elements.count);
      own.runs.for_each(own.elements.offset * size_of(from.type()), from.data(),
                        [&](std::uint64_t offset, auto run) {
                          source_.shards[own.runs.file].file.read(offset, run);
                        });
      copies.at(turn) = ask(copy{from, own.of.take().slice(own.elements.offset, from.count())});
    }
    for (auto& each : copies) {
      if (each.is_due())
        each.take();
    }
  }

  void seal_all() const {
    std::vector<awaited<done>> seals;
    for (const auto& each : plan_) {
      if (each.sealed)
        seals.push_back(ask(seal{each.buffer}));
    }
    for (auto& each : seals)
      each.take();
  }

  job_state& job_;
  storage::checkpoint source_;
  std::vector<stored_buffer> plan_;
};

} // namespace

job_body begin_job(const load& request, const job_state& job) {
  auto own = request;
  own.path = std::filesystem::absolute(request.path);
  return [own, world_size = job.world.settings.ranks](job_state& state) {
    if (std::error_code unknown; !std::filesystem::exists(own.path, unknown) && !unknown)
      throw request_failed{
          {errc::not_found, no_rank, "there is no checkpoint " + storage::in_quotes(own.path)}};
    auto loaded = loading{own, world_size, state}.run();
    loaded.replace = own.replace;
    loaded.unnamed = own.unnamed;
    return loaded;
  };
}

} // namespace regroup::service::checkpoints
