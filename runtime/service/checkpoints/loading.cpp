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
    awaited<done> checked;
    job_.in_world([all = plan_, replaces = request.replace,
                   tell = checked.handler()](const world_parts& world) {
      std::optional<failure> taken;
      for (const auto& each : all)
        taken = taken ? taken : world.names.check_free(each.buffer.rank(), each.name, replaces);
      tell(taken ? result<done>{*taken} : done{});
    });
    checked.take();
  }

  job_result run() {
    allocate_all();
    std::map<std::pair<rank_id, dtype>, std::vector<piece>> alike;
    job_result loaded;
    for (const auto& each : plan_) {
      const auto most = piece_bytes / size_of(each.buffer.type());
      for (std::size_t offset = 0; offset < each.buffer.count(); offset += most)
        alike[{each.buffer.rank(), each.buffer.type()}].push_back(
            {&each, each.buffer.slice(offset, std::min(most, each.buffer.count() - offset))});
      loaded.bytes += each.buffer.bytes();
    }
    for (const auto& [kind, pieces] : alike)
      fill_all(pieces);
    seal_all();
    loaded.buffers.assign(plan_.begin(), plan_.end());
    std::ranges::sort(loaded.buffers, {}, [](const named_buffer& each) {
      return std::pair{each.buffer.rank(), std::string_view{each.name}};
    });
    return loaded;
  }

private:
  struct piece {
    const stored_buffer* of;
    any_buffer to;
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

  void allocate_all() {
    std::vector<awaited<any_buffer>> made;
    made.reserve(plan_.size());
    for (const auto& each : plan_)
      made.push_back(ask(allocate{each.buffer.rank(), each.buffer.type(), each.buffer.count()}));
    for (std::size_t i = 0; i < made.size(); ++i)
      plan_[i].buffer = made[i].take();
  }

  /// The pieces have one rank and type.
  void fill_all(std::span<const piece> pieces) const {
    std::atomic<std::size_t> next{0};
    const auto read = [&] {
      try {
        fill_some(pieces, next);
      } catch (...) {
        next = pieces.size();
        throw;
      }
    };
    // The threads inherit this one's signal mask, and their futures wait for them.
    std::vector<std::future<void>> others;
    while (others.size() + 1 < std::min(count_readers(), pieces.size()))
      others.push_back(std::async(std::launch::async, read));
    read();
    for (auto& each : others)
      each.get();
  }

  void fill_some(std::span<const piece> pieces, std::atomic<std::size_t>& next) const {
    const auto largest =
        std::ranges::max(pieces, {}, [](const piece& p) { return p.to.count(); }).to;
    const auto staging =
        ask(allocate_host{largest.rank(), largest.type(), 2 * largest.count()}).take();
    std::array<awaited<done>, 2> copies;
    for (std::size_t turn = 0, i = 0; (i = next++) < pieces.size(); turn = 1 - turn) {
      if (copies.at(turn).is_due())
        copies.at(turn).take();
      const auto& to = pieces[i].to;
      const auto& runs = pieces[i].of->runs;
      const auto from = staging.slice(turn * largest.count(), to.count());
      runs.for_each(to.id().offset * size_of(to.type()), from.data(),
                    [&](std::uint64_t offset, auto run) {
                      source_.shards[runs.file].file.read(offset, run);
                    });
      copies.at(turn) = ask(copy{from, to});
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
    return loading{own, world_size, state}.run();
  };
}

} // namespace regroup::service::checkpoints
