#include "runtime/pool/process/worker_process.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/pool/injector.hpp"
#include "runtime/pool/process/worker_files.hpp"

#include <fmt/core.h>

#include <unistd.h>

#include <csignal>
#include <cstring>

namespace regroup::runtime {
namespace {

bool from_outside(exit_status end) {
  constexpr std::array signals{SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  return end.signalled && std::ranges::count(signals, end.number) != 0;
}

std::string describe(exit_status end) {
  const auto [signalled, number] = end;
  if (!signalled)
    return fmt::format("it exited with status {}", number);
  const char* name = ::sigabbrev_np(number);
  return name != nullptr ? fmt::format("it was killed by SIG{}", name)
                         : fmt::format("it was killed by signal {}", number);
}

std::uint64_t next_id() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

} // namespace

worker_process::worker_process(worker_spec spec, std::shared_ptr<const doorbell> service_bell)
    : spec_{std::move(spec)}, service_bell_{std::move(service_bell)}, id_{next_id()},
      output_{spec_.setup.rank} {}

void worker_process::kill(exit_cause why) {
  const std::scoped_lock lock{mutex_};
  if (state_ != life::running)
    return;
  why.signalled = true;
  begin_to_end(kill_cause_.emplace(std::move(why)));
  service_bell_->ring();
}

void worker_process::signal(int number) {
  const std::scoped_lock lock{mutex_};
  if (state_ == life::running && body_)
    body_->signal(number);
}

/// The world reads the reason as soon as it sees the state.
void worker_process::begin_to_end(const exit_cause& why) {
  end_body();
  left_work_ =
      spec_.work_outlives_it && body_ &&
      (channel_->shared().idle_after != commands_ || channel_->shared().running.attempt != 0) &&
      channel_->shared().trouble != worker_trouble::context_dead;
  end_ = heeding_queued_work(why);
  reason_ = end_.reason;
  state_ = life::dying;
}

exit_cause worker_process::heeding_queued_work(exit_cause end) const {
  if (!left_work_ || end.reason == fault_reason::device_lost)
    return end;
  return {end.cause + ", and under MPS the work that it had queued may go on writing",
          fault_reason::device_lost, blame::nobody, end.signalled};
}

void worker_process::end_body() {
  if (!body_)
    return;
  body_->end();
  channel_->worker_bell.ring();
}

void worker_process::start(time_point now, const worker_source& source, worker_template& forks,
                           testing::injector* faults, std::shared_ptr<const void> keeper) {
  started_at_ = now;
  try {
    auto [ours, theirs] = socket_pair();
    const auto file = create_memory_file("regroup-link", sizeof(link_memory));
    channel_ = std::make_unique<channel>(
        channel{mapping{file, sizeof(link_memory)}, std::move(ours), doorbell{}});
    channel_->shared().setup = spec_.setup;
    channel_->shared().setup.release.assign(REGROUP_VERSION);
    channel_->shared().setup.service_pid = ::getpid();
    channel_->shared().setup.with_faults = faults != nullptr;
    for (const auto* fd : {&file, &channel_->worker_bell.fd(), &service_bell_->fd(),
                           faults != nullptr ? &faults->board_file() : nullptr}) {
      if (fd != nullptr && !send_descriptor(channel_->socket, *fd))
        throw_errno("sendmsg");
    }
    const auto rank = spec_.setup.rank;
    std::optional<worker_source> missing;
    if (faults != nullptr && faults->spoils_spawn(rank))
      missing.emplace(source.executable() + "/by-an-injected-fault");
    const auto& from = missing ? *missing : source;
    const auto role = rank == no_rank ? std::string{"--probe"} : fmt::format("--rank={}", rank);
    const auto plan = from.plan(role, spec_.defaults, spec_.environment);
    std::unique_ptr<worker_body> body;
    if (spec_.setup.isolation == isolation_kind::thread)
      body = start_thread(from.load_in_service(), channel_->shared(), std::move(theirs),
                          std::move(keeper));
    else if (forks.is_wanted() && rank != no_rank && !missing)
      body = forks.fork(plan, theirs, output_.open());
    else
      body = start_process(plan, theirs, output_.open());
    const std::scoped_lock lock{mutex_};
    pid_ = body->pid();
    body_ = std::move(body);
    if (kill_cause_)
      end_body();
  } catch (const wrong_version& error) {
    finish({error.what(), fault_reason::wrong_version});
  } catch (const std::exception& error) {
    finish({"it could not be started: " + explain(error),
            is_limit(error) ? fault_reason::resource_limit : fault_reason::start_failed});
  }
}

/// A worker without its socket is of no use, even if it should still be alive.
void worker_process::hang_up() {
  hung_up_ = true;
  const std::scoped_lock lock{mutex_};
  if (state_ != life::running)
    return;
  // The status of a forked process is in /proc only until the template has reaped it.
  exit_ = body_->status();
  body_->read_reports();
  exit_ = exit_ ? exit_ : body_->status();
  begin_to_end(natural_end(exit_));
}

void worker_process::check_lost() {
  // Why a worker never became ready is known only from its status, and nothing waits for its loss.
  if (state_ != life::dying || !spec_.on_lost || (!ready_ && body_->pid() != 0))
    return;
  std::unique_lock lock{mutex_};
  const auto end =
      heeding_queued_work(kill_cause_ ? with_traces(*kill_cause_) : natural_end(exit_));
  lock.unlock();
  spec_.on_ready = {};
  std::exchange(spec_.on_lost, {})(end);
}

exit_cause worker_process::natural_end(std::optional<exit_status> exit) const {
  const auto last_words = channel_->shared().last_words.str();
  if (!ready_ && exit && !exit->signalled && exit->number == wrong_version_status)
    return {output_.last_lines(), fault_reason::wrong_version};
  if (!ready_ && exit && !exit->signalled && exit->number == limit_status)
    return with_traces(
        {"it had no descriptor or address space for its link (raise ulimit -n or -v)",
         fault_reason::resource_limit, blame::nobody});
  const auto seen = exit ? describe(*exit) : "it exited";
  const bool own_fault = !last_words.empty() || !exit || !from_outside(*exit);
  exit_cause end{last_words.empty() ? seen : "it failed: " + last_words,
                 ready_ ? fault_reason::died : fault_reason::start_failed,
                 own_fault && user_code_ ? blame::request : blame::worker};
  if (const auto trouble = channel_->shared().trouble.load();
      trouble == worker_trouble::limit || trouble == worker_trouble::device_lost) {
    end.reason =
        trouble == worker_trouble::limit ? fault_reason::resource_limit : fault_reason::device_lost;
    end.whom = blame::nobody;
  }
  if (spec_.setup.isolation == isolation_kind::thread && channel_->shared().context_lost != 0)
    end.reason = fault_reason::context_lost;
  return with_traces(std::move(end));
}

exit_cause worker_process::with_traces(exit_cause end) const {
  if (const auto printed = output_.last_lines(); !printed.empty())
    end.cause += ", having printed: " + printed;
  end.attempt = channel_->shared().running.attempt;
  end.step = channel_->shared().running.number;
  return end;
}

exit_cause worker_process::end() {
  const std::scoped_lock lock{mutex_};
  return end_;
}

void worker_process::check_ready() {
  if (ready_ || channel_->shared().ready.load() == 0)
    return;
  ready_ = true;
  {
    const std::scoped_lock lock{mutex_};
    body_->read_reports();
    pid_ = body_->pid();
  }
  if (auto notify = std::exchange(spec_.on_ready, {}))
    notify();
}

void worker_process::check_liveness(time_point now, const config& settings) {
  stopped_since_ = body_->is_stopped() ? std::min(stopped_since_, now) : never;
  if (later(stopped_since_, settings.stop_grace) <= now)
    kill({fmt::format("it stayed stopped for stop_grace ({:g} s)", seconds(settings.stop_grace)),
          fault_reason::stopped});
  else if (!ready_ && later(started_at_, settings.start_limit) <= now)
    kill(
        {fmt::format("it was not ready within start_limit ({:g} s)", seconds(settings.start_limit)),
         fault_reason::start_failed});
}

void worker_process::try_reap() {
  exit_cause end;
  {
    const std::scoped_lock lock{mutex_};
    if (!body_->reap())
      return;
    const auto exit = body_->status();
    end = natural_end(exit ? exit : exit_);
    if (state_ == life::running)
      begin_to_end(end);
    end.signalled = !exit || exit->signalled;
    if (kill_cause_)
      end = with_traces(*kill_cause_);
    body_.reset();
    end_ = end = heeding_queued_work(end);
    state_ = life::exited;
  }
  finish(end);
}

void worker_process::finish(const exit_cause& end) {
  {
    const std::scoped_lock lock{mutex_};
    state_ = life::exited;
  }
  spec_.on_ready = {};
  for (auto* callback : {&spec_.on_lost, &spec_.on_exit}) {
    if (auto notify = std::exchange(*callback, {}))
      notify(end);
  }
}

} // namespace regroup::runtime
