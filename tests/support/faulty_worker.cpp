// The real worker, with its backend and engine wrapped so that faults strike at chosen points.

#include "runtime/worker/worker.hpp"
#include "tests/support/faults.hpp"

#ifdef REGROUP_WITH_CUDA
#include "runtime/cuda/stream.hpp"
#endif

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <set>
#include <vector>

namespace regroup::test {
namespace {

using namespace runtime;

/// Returns with the context dead, for the worker to find out by itself.
void fault_in_kernel() {
#ifdef REGROUP_WITH_CUDA
  constexpr const char* source = R"(
    .version 7.0
    .target sm_75
    .address_size 64
    .visible .entry wild_write() {
      .reg .b64 %address;
      mov.u64 %address, 4096;
      st.volatile.global.u64 [%address], %address;
      ret;
    })";
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  REGROUP_CU(cuModuleLoadData, &module, source);
  REGROUP_CU(cuModuleGetFunction, &kernel, module, "wild_write");
  const stream queue;
  REGROUP_CU(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, queue.get(), nullptr, nullptr);
  driver().cuStreamSynchronize(queue.get());
#endif
}

class saboteur {
public:
  explicit saboteur(port& link) : link_{link} {
    if (const char* folder = ::secure_getenv("REGROUP_TEST_FAULTS"))
      folder_ = folder;
  }

  bool armed(point where) const { return file(where).remaining() != 0; }

  /// Strikes if a fault is aimed here. Returns whether the caller is to report an error.
  bool reach(point where) const {
    const auto what = file(where).take();
    if (what == fault::kill || what == fault::stop)
      ::kill(::getpid(), what == fault::kill ? SIGKILL : SIGSTOP);
    if (what == fault::illegal_address && link_.setup().backend == backend_kind::cuda)
      fault_in_kernel();
    else if (what == fault::illegal_address)
      *static_cast<volatile int*>(::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0)) = 1;
    if (what == fault::ring_garbage) {
      auto& side = link_.shared().worker;
      std::ranges::fill(side.messages, std::byte{0xa5});
      side.message_positions.written += 64;
      link_.announce_ready(); // rings the service's doorbell
    }
    if (what == fault::hang || what == fault::ring_garbage) {
      for (;;)
        ::pause();
    }
    return what == fault::comm_error;
  }

private:
  fault_file file(point where) const { return {folder_, link_.setup().rank, where}; }

  port& link_;
  std::filesystem::path folder_ = "/nonexistent";
};

/// Passes on each `finished` that `allow` returns true for, and all other reports.
template <class F>
class on_finished final : public reporter {
public:
  on_finished(reporter& next, F allow) : next_{next}, allow_{allow} {}

  void send(const report& what, byte_view tail) override {
    if (const auto* done = std::get_if<finished>(&what); done == nullptr || allow_(done->ticket))
      next_.send(what, tail);
  }

private:
  reporter& next_;
  F allow_;
};

/// The point that lies in the middle of a segment.
std::optional<point> middle_of(const segment& head) {
  if (head.comm.epoch != 0)
    return point::in_collective;
  if (head.from != head.to)
    return head.from == memory_kind::host ? point::in_upload : point::in_download;
  return head.what.sources == 0 ? std::nullopt : std::optional{point::in_apply};
}

class faulty_backend final : public backend {
public:
  faulty_backend(std::unique_ptr<backend> inner, saboteur faults)
      : inner_{std::move(inner)}, faults_{std::move(faults)} {}

  backend& inner() { return *inner_; }

  unique_fd create(std::uint64_t bytes, memory_kind kind) override {
    return inner_->create(bytes, kind);
  }

  std::unique_ptr<arena> map(const unique_fd& memory, std::uint64_t bytes,
                             memory_kind kind) override {
    return inner_->map(memory, bytes, kind);
  }

  void write(std::byte* device, byte_view from) override {
    inner_->write(device, from);
    faults_.reach(point::in_upload);
  }

  void read(std::span<std::byte> to, const std::byte* device) override {
    if (read_before_)
      faults_.reach(point::in_download);
    read_before_ = to.size() == chunk_bytes;
    inner_->read(to, device);
  }

  void run(const segment& head, const kernels::segment& work) override {
    const auto middle = middle_of(head);
    if (middle == point::in_apply)
      faults_.reach(point::before_apply);
    if (middle == point::in_collective && broken_ != head.comm &&
        faults_.reach(point::before_collective))
      unreported_ = broken_ = head.comm;
    if (broken_ == head.comm)
      return;
    auto part = work;
    if (head.last && middle && faults_.armed(*middle)) {
      part.what.bytes = part.what.bytes / 16 * 8;
      torn_[head.ticket.attempt] = *middle;
    } else if (head.last && middle == point::in_collective) {
      collectives_.insert(head.ticket.attempt);
    }
    auto shortened = head;
    shortened.what = part.what;
    inner_->run(shortened, part);
  }

  void abandon(comm_id comm) override { inner_->abandon(comm); }

  activity poll(reporter& out) override {
    if (const auto comm = std::exchange(unreported_, {}))
      out.send(comm_failed{*comm}, bytes_of("an injected error"));
    bool struck = false;
    on_finished watcher{out, [&](const ticket& done) {
                          if (collectives_.erase(done.attempt) != 0)
                            faults_.reach(point::after_collective);
                          const auto torn = torn_.extract(done.attempt);
                          if (torn)
                            faults_.reach(torn.mapped());
                          struck |= !torn.empty();
                          return torn.empty();
                        }};
    const auto state = inner_->poll(watcher);
    if (!struck)
      return state;
    inner_->abandon({}); // uses the context, and so finds out that it has faulted
    return activity::busy;
  }

private:
  std::unique_ptr<backend> inner_;
  saboteur faults_;
  /// By attempt: tickets that do half of their last segment, and whole ones of the direct engine.
  std::map<std::uint64_t, point> torn_;
  std::set<std::uint64_t> collectives_;
  std::optional<comm_id> broken_;
  std::optional<comm_id> unreported_;
  /// Whether the last chunk read was a full one, so that this one is likely not a first.
  bool read_before_ = false;
};

class faulty_engine final : public engine {
public:
  faulty_engine(std::unique_ptr<engine> inner, backend& memory, saboteur faults)
      : inner_{std::move(inner)}, memory_{memory}, faults_{std::move(faults)} {}

  void connect(const runtime::connect& what) override {
    if (faults_.reach(point::connect))
      errors_.push_back(what.comm);
    inner_->connect(what);
  }

  void rendezvous(comm_id comm, byte_view data) override { inner_->rendezvous(comm, data); }

  void run(std::span<const task> tasks) override {
    const auto comm = tasks.front().step.comm;
    if (faults_.reach(point::before_collective)) {
      errors_.push_back(comm);
      broken_ = comm;
    }
    if (broken_ == comm)
      return;
    if (!in_collective_ && faults_.armed(point::in_collective)) {
      in_collective_ = true;
      if (tasks.front().output != nullptr)
        watched_ = {tasks.front().output,
                    tasks.front().step.what.count * size_of(tasks.front().step.what.type)};
      before_ = sample();
    }
    inner_->run(tasks);
  }

  void disconnect(comm_id comm) override { inner_->disconnect(comm); }

  activity poll(reporter& out) override {
    for (const auto comm : std::exchange(errors_, {}))
      out.send(comm_failed{comm}, bytes_of("an injected error"));
    if (!watched_.empty() && sample() != before_)
      strike_in_collective();
    on_finished watcher{out, [this](const ticket&) {
                          strike_in_collective();
                          faults_.reach(point::after_collective);
                          return true;
                        }};
    return std::max(inner_->poll(watcher), watched_.empty() ? activity::idle : activity::polling);
  }

private:
  using samples = std::array<std::byte, 16>;

  samples sample() {
    samples bytes{};
    for (std::size_t i = 0; !watched_.empty() && i < bytes.size(); ++i)
      memory_.read({&bytes[i], 1}, &watched_[watched_.size() / bytes.size() * i]);
    return bytes;
  }

  void strike_in_collective() {
    watched_ = {};
    if (std::exchange(in_collective_, false))
      faults_.reach(point::in_collective);
  }

  std::unique_ptr<engine> inner_;
  backend& memory_;
  saboteur faults_;
  std::vector<comm_id> errors_;
  comm_id broken_;
  std::span<const std::byte> watched_;
  samples before_{};
  bool in_collective_ = false;
};

worker_parts make_faulty_parts(port& link) {
  const saboteur faults{link};
  auto parts = make_parts(link);
  faults.reach(point::start);
  auto device = std::make_unique<faulty_backend>(std::move(parts.backend), faults);
  auto mover = std::make_unique<faulty_engine>(std::move(parts.engine), device->inner(), faults);
  return {std::move(device), std::move(mover)};
}

} // namespace
} // namespace regroup::test

int main() {
  const rlimit no_core_files{};
  ::setrlimit(RLIMIT_CORE, &no_core_files);
  static_cast<void>(std::signal(SIGSEGV, SIG_DFL)); // a sanitizer would turn it into an exit
  return regroup::runtime::run_worker(regroup::test::make_faulty_parts);
}
