// All of a save's copies go into the ledger when it arrives, which makes it a cut in the ledger's
// order. They share a few host buffers: each batch of copies is followed by a lease, under which
// the job writes the batch to its files, and which the next batch waits for.

#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"
#include "runtime/service/checkpoints/plans.hpp"
#include "runtime/service/request_broker.hpp"
#include "runtime/storage/output_folder.hpp"
#include "runtime/storage/refuse.hpp"

namespace regroup::service::checkpoints {
namespace {

constexpr std::uint64_t batch_bytes = 16 * runtime::mib;

/// Owns a save from its arrival to its commit.
class saving {
public:
  saving(const save& request, const job_state& job)
      : path_{std::filesystem::absolute(request.path)}, sharded_{request.shard_bytes != 0},
        plan_{plan_save(
            request, job.world.names.list(job.world.broker.ledger().allocations(), request.prefix)
                         .buffers)} {
    std::map<std::pair<rank_id, dtype>, std::vector<const stored_buffer*>> alike;
    for (const auto& each : plan_.buffers) {
      if (each.buffer.count() != 0)
        alike[{each.buffer.rank(), each.buffer.type()}].push_back(&each);
    }
    for (const auto& [kind, buffers] : alike)
      submit_copies(buffers, job);
  }

  job_result write(job_state& job) {
    for (const auto& each : plan_.files)
      runtime::require_file_size(each.size);
    if (!sharded_) {
      storage::output_file file{path_};
      const auto written = write_files({&file}, job);
      file.commit();
      return written;
    }
    std::set<std::filesystem::path> names;
    for (const auto& each : plan_.files)
      names.insert(each.name);
    storage::output_folder folder{path_, names, storage::checkpoint_files(path_)};
    std::vector<storage::output_file*> files;
    files.reserve(names.size());
    for (const auto& each : plan_.files)
      files.push_back(&folder.file(each.name));
    const auto written = write_files(files, job);
    folder.commit();
    return written;
  }

private:
  struct piece {
    const stored_buffer* of;
    element_range elements;
    awaited<done> copied{};
  };

  struct batch {
    std::vector<piece> pieces;
    awaited<leased_buffer> ready{};
  };

  /// The buffers have one rank and type.
  void submit_copies(std::span<const stored_buffer* const> buffers, const job_state& job) {
    const auto& first = buffers.front()->buffer;
    const auto most = batch_bytes / size_of(first.type());
    auto& batches = lanes_.emplace_back();
    std::size_t total = 0;
    for (const auto* each : buffers) {
      for (std::size_t offset = 0; offset < each->buffer.count();) {
        if (total % most == 0)
          batches.emplace_back();
        const auto count = std::min(each->buffer.count() - offset, most - (total % most));
        batches.back().pieces.push_back({each, {offset, count}});
        offset += count;
        total += count;
      }
    }
    // With two host buffers, one batch is copied while another is written.
    for (std::size_t next = 0; next < std::min<std::size_t>(2, batches.size()); ++next) {
      const options how{.deadline = job.deadline, .chain = chain::create()};
      const auto staging =
          job.world.broker.allocate_ahead({first.rank(), first.type(), std::min(total, most), how},
                                          staging_.emplace_back().handler());
      for (auto i = next; i < batches.size(); i += 2)
        submit_batch(batches[i], staging, how, job.world);
    }
  }

  static void submit_batch(batch& next, const any_buffer& staging, const options& how,
                           const world_parts& world) {
    std::size_t filled = 0;
    for (auto& [of, elements, copied] : next.pieces) {
      const auto& id = of->buffer.id();
      // An actor's earlier calls have all ended when its record has been copied, and no later one
      // has changed anything. The buffers that it has then are those of the cut.
      const std::function<void(result<done>)> check =
          [tell = copied.handler(), &actors = world.actors, id,
           known = world.actors.count_beside(id)](result<done> outcome) {
            if (outcome && known != 0 && actors.count_beside(id) > known)
              outcome = failure{errc::interrupted, id.rank,
                                "an actor's open call has made a new buffer: save again"};
            tell(std::move(outcome));
          };
      world.broker.submit(copy{of->buffer.slice(elements.offset, elements.count),
                               staging.slice(filled, elements.count), how},
                          check);
      filled += elements.count;
    }
    world.broker.submit(lease{staging.slice(0, filled), usage::read, how}, next.ready.handler());
  }

  /// Leaves only the commit to do.
  job_result write_files(const std::vector<storage::output_file*>& files, job_state& job) {
    job_result written;
    for (std::size_t i = 0; i < files.size(); ++i) {
      files[i]->resize(plan_.files[i].size);
      files[i]->write(0, std::as_bytes(std::span{plan_.files[i].preamble}));
    }
    std::vector<host_buffer> staging;
    staging.reserve(staging_.size());
    for (auto& each : staging_)
      staging.push_back(each.take());
    // One rank's copies may wait for what waits for another's, so whichever is ready goes first.
    for (duration patience{}; !lanes_.empty();) {
      job.check_wanted();
      const auto ready = std::ranges::find_if(lanes_, [&](const auto& lane) {
        return lane.front().ready.comes_within(std::exchange(patience, {}));
      });
      if (ready == lanes_.end()) {
        patience = std::chrono::milliseconds{1};
        continue;
      }
      written.bytes += write_batch(ready->front(), files);
      ready->pop_front();
      if (ready->empty())
        lanes_.erase(ready);
    }
    for (auto* each : files)
      each->flush();
    job.enter(job_state::phase::committing);
    job.check_wanted();
    return written;
  }

  static std::uint64_t write_batch(batch& next, const std::vector<storage::output_file*>& files) {
    for (auto& each : next.pieces)
      await_copy(each);
    const auto held = next.ready.take();
    std::uint64_t written = 0;
    for (const auto& each : next.pieces) {
      const auto size = size_of(each.of->buffer.type());
      const std::span bytes{static_cast<std::byte*>(held.data()) + written,
                            each.elements.count * size};
      auto& file = *files[each.of->runs.file];
      each.of->runs.for_each(each.elements.offset * size, bytes,
                             [&](std::uint64_t offset, auto run) { file.write(offset, run); });
      written += bytes.size();
    }
    return written;
  }

  static void await_copy(piece& which) try {
    which.copied.take();
  } catch (const request_failed& problem) {
    auto why = problem.error();
    why.cause = fmt::format("buffer {}: {}", runtime::quote(which.of->name), why.cause);
    throw request_failed{why};
  }

  std::string path_;
  bool sharded_;
  save_plan plan_;
  std::vector<awaited<host_buffer>> staging_;
  /// Each rank and type has its batches in order.
  std::vector<std::deque<batch>> lanes_;
};

} // namespace

job_body begin_job(const save& request, const job_state& job) {
  if (auto wrong = request.ranks.empty()
                       ? std::nullopt
                       : runtime::check_rank_list(request.ranks, job.world.settings.ranks))
    storage::refuse("{}", wrong->cause);
  // The leases of a save that fails end as soon as it does.
  const auto begun =
      std::make_shared<std::unique_ptr<saving>>(std::make_unique<saving>(request, job));
  return [begun](job_state& state) { return std::exchange(*begun, {})->write(state); };
}

} // namespace regroup::service::checkpoints
