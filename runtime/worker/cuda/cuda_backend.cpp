#include "runtime/worker/cuda/cuda_backend.hpp"

#include "runtime/worker/cuda/cuda_memory.hpp"
#include "runtime/worker/cuda/launcher.hpp"
#include "runtime/worker/host/host_backend.hpp"

#include <deque>

namespace regroup::runtime {
namespace {

/// A stream, and the reports that are due when it gets as far as they were queued.
class reporting_stream {
public:
  explicit reporting_stream(priority urgency = priority::normal) : stream_{urgency} {}

  runtime::stream& stream() { return stream_; }

  /// Times what is queued from now until the next ticket's end.
  void start_watch() { watch_.emplace(stream_); }
  bool watching() const { return watch_.has_value(); }

  void finish_later(const ticket& which) {
    if (watch_)
      watch_->stop();
    due_.push_back({finished{which}, std::exchange(watch_, {})});
  }

  void report_later(const report& what) { due_.push_back({what}); }
  bool needs_mark() const { return marked_ != due_.size(); }

  void marked(stream::mark_id mark) {
    for (; marked_ < due_.size(); ++marked_)
      due_[marked_].mark = mark;
  }

  activity poll(reporter& out) {
    for (; marked_ != 0 && stream_.passed(due_.front().mark); --marked_, due_.pop_front()) {
      auto& next = due_.front();
      if (next.watch)
        std::get<finished>(next.what).time = next.watch->elapsed();
      out.send(next.what);
    }
    return marked_ == 0 ? activity::idle : activity::polling;
  }

private:
  struct due_report {
    report what;
    std::optional<stopwatch> watch{};
    stream::mark_id mark = 0;
  };

  runtime::stream stream_;
  std::optional<stopwatch> watch_;
  /// The first `marked_` have their marks.
  std::deque<due_report> due_;
  std::size_t marked_ = 0;
};

/// Kernels, uploads and downloads have a stream each, so that they overlap.
class cuda_backend final : public backend {
public:
  cuda_backend(int device, std::shared_ptr<resident_kernel> resident, link_memory& shared)
      : device_{device},
        pinned_{pinned_range{shared.service.chunks}, pinned_range{shared.worker.chunks},
                pinned_range{shared.gates.bytes()}},
        gates_{device_view(shared.gates.bytes().data())}, resident_{std::move(resident)} {}

  unique_fd create(const create_arena& wanted) override {
    return wanted.kind == memory_kind::host ? host_->create(wanted)
                                            : create_gpu_memory(device_, wanted.bytes);
  }

  std::unique_ptr<arena> map(const unique_fd& memory, const map_arena& what) override {
    return what.kind == memory_kind::host
               ? pin(host_->map(memory, what), what.bytes)
               : map_gpu_memory(device_, memory, what.bytes, what.address);
  }

  device_memory measure() override {
    device_memory now;
    REGROUP_CU(cuMemGetInfo, &now.free, &now.total);
    return now;
  }

  void write(const work_item& head, std::byte* device, byte_view from) override {
    if (head.may_reside && transfer_resident(device, from.data(), from.size(), true)) {
      resident_->finish();
      return;
    }
    REGROUP_CU(cuMemcpyHtoDAsync, device_pointer(device), from.data(), from.size(), chunks_.get());
    chunks_.synchronize();
  }

  void read(const work_item& head, std::span<std::byte> to, const std::byte* device) override {
    if (head.may_reside && transfer_resident(to.data(), device, to.size(), false)) {
      resident_->finish();
      return;
    }
    REGROUP_CU(cuMemcpyDtoHAsync, to.data(), device_pointer(device), to.size(), chunks_.get());
    chunks_.synchronize();
  }

  void run(const segment& head, const kernels::segment& work) override {
    const bool from_host = head.from == memory_kind::host;
    const bool to_host = head.to == memory_kind::host;
    const bool whole_ticket = std::exchange(at_ticket_, head.last) && head.last;
    if (from_host && to_host) {
      host_->run(head, work);
      return;
    }
    if (whole_ticket && head.may_reside && !head.timed && run_resident(head, work)) {
      residing_.emplace_back(resident_->mark(), head.ticket);
      return;
    }
    auto& copies = from_host ? uploads_ : downloads_;
    auto& queue = from_host || to_host ? copies : kernels_;
    // A ticket that is timed shares no launch with another.
    if (head.timed && !queue.watching()) {
      launcher_.launch();
      queue.start_watch();
    }
    if (from_host)
      REGROUP_CU(cuMemcpyHtoDAsync, device_pointer(work.addresses.back()), work.addresses.front(),
                 work.what.bytes, queue.stream().get());
    else if (to_host)
      REGROUP_CU(cuMemcpyDtoHAsync, work.addresses.back(), device_pointer(work.addresses.front()),
                 work.what.bytes, queue.stream().get());
    else
      launcher_.run(work);
    if (head.last && head.timed)
      launcher_.launch();
    if (head.last)
      queue.finish_later(head.ticket);
  }

  /// A kernel that waits for nobody ends soon enough by itself.
  void abandon(comm_id comm) override {
    resident_->finish();
    kernels_.report_later(drained{comm});
  }

  activity poll(reporter& out) override {
    // Part of a ticket is launched too, so that the GPU works while the rest arrives.
    if (kernels_.needs_mark())
      kernels_.marked(launcher_.launch_and_mark());
    else
      launcher_.launch();
    for (; !residing_.empty() && resident_->passed(residing_.front().first); residing_.pop_front())
      out.send(finished{.ticket = residing_.front().second, .resided = 1});
    auto state = std::max({kernels_.poll(out), host_->poll(out),
                           residing_.empty() ? activity::idle : activity::polling});
    for (auto* copies : {&uploads_, &downloads_}) {
      if (copies->needs_mark())
        copies->marked(copies->stream().mark());
      state = std::max(state, copies->poll(out));
    }
    return state;
  }

  void* stream() override { return kernels_.stream().get(); }

private:
  /// These two return whether the resident kernel has been given the work.
  bool run_resident(const segment& head, const kernels::segment& work) {
    if (head.from != head.to)
      return transfer_resident(work.addresses.back(), work.addresses.front(), work.what.bytes,
                               head.from == memory_kind::host);
    if (!resident_kernel::fits(work) || !resident_->invites())
      return false;
    if (work.commit.empty() || gates_ == nullptr)
      resident_->run(work);
    else
      resident_->run(work, gates_ + gates::offset_of(head.ticket), gates::closing(head.ticket));
    return true;
  }

  bool transfer_resident(std::byte* to, const std::byte* from, std::size_t bytes, bool from_host) {
    if (!resident_kernel::fits(bytes / 4) || !resident_->invites())
      return false;
    auto* seen = device_view(from_host ? from : to);
    if (seen != nullptr)
      resident_->transfer(from_host ? to : seen, from_host ? seen : from, bytes);
    return seen != nullptr;
  }

  int device_;
  std::array<pinned_range, 3> pinned_;
  /// Kernels reach the gates here, unless they could not be pinned.
  std::byte* gates_;
  std::shared_ptr<resident_kernel> resident_;
  /// The resident kernel has these tickets, with these marks.
  std::deque<std::pair<runtime::stream::mark_id, ticket>> residing_;
  /// The next segment is the first of its ticket.
  bool at_ticket_ = true;
  std::unique_ptr<backend> host_ = make_host_backend();
  runtime::stream chunks_;
  reporting_stream uploads_;
  reporting_stream downloads_;
  /// Other ranks wait for a collective, so it goes ahead of this rank's compute.
  reporting_stream kernels_{priority::high};
  launcher launcher_{kernels_.stream()};
};

} // namespace

std::unique_ptr<backend> make_cuda_backend(int device, std::shared_ptr<resident_kernel> resident,
                                           link_memory& shared) {
  return std::make_unique<cuda_backend>(device, std::move(resident), shared);
}

} // namespace regroup::runtime
