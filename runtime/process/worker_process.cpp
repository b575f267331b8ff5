#include "runtime/process/worker_process.hpp"

#include "runtime/faults/injector.hpp"
#include "runtime/process/spawn.hpp"

#include <fmt/core.h>

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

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

/// A process that holds a GPU context cannot be waited for until about 0.1 s after it has begun to
/// exit. Its status is the last field of its `stat` from the start.
std::optional<exit_status> peek_exit(int pid) {
  constexpr int fields_after_name = 50;
  std::string line;
  std::getline(std::ifstream{fmt::format("/proc/{}/stat", pid)}, line);
  std::istringstream fields{line.substr(line.rfind(')') + 1)};
  std::string skipped;
  for (int i = 1; i < fields_after_name; ++i)
    fields >> skipped;
  int status = 0;
  if (!(fields >> status) || status == 0)
    return std::nullopt;
  return WIFSIGNALED(status) ? exit_status{true, WTERMSIG(status)}
                             : exit_status{false, WEXITSTATUS(status)};
}

std::uint64_t next_id() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

} // namespace

worker_process::worker_process(worker_spec spec, std::shared_ptr<const doorbell> service_bell)
    : spec_{std::move(spec)}, service_bell_{std::move(service_bell)}, id_{next_id()} {}

void worker_process::kill(epitaph why) {
  const std::scoped_lock lock{mutex_};
  if (state_ != life::running)
    return;
  why.signalled = true;
  reason_ = why.reason;
  sentence_ = std::move(why);
  state_ = life::dying;
  send_signal(SIGKILL);
  service_bell_->ring();
}

void worker_process::signal(int number) {
  const std::scoped_lock lock{mutex_};
  if (state_ == life::running)
    send_signal(number);
}

void worker_process::send_signal(int number) {
  if (pidfd_)
    ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
  else if (pid_ != 0)
    ::kill(pid_, number);
}

void worker_process::start(time_point now, testing::injector* faults) {
  started_at_ = now;
  try {
    auto [ours, theirs] = socket_pair();
    const auto file = create_memory_file("regroup-link", sizeof(link_memory));
    channel_ = std::make_unique<channel>(
        channel{mapping{file, sizeof(link_memory)}, std::move(ours), doorbell{}});
    channel_->shared().setup = spec_.setup;
    channel_->shared().setup.service_pid = ::getpid();
    channel_->shared().setup.with_faults = faults != nullptr;
    for (const auto* fd : {&file, &channel_->worker_bell.fd(), &service_bell_->fd(),
                           faults != nullptr ? &faults->board_file() : nullptr}) {
      if (fd != nullptr && !send_descriptor(channel_->socket, *fd))
        throw_errno("sendmsg");
    }
    const auto role = spec_.setup.rank == no_rank ? std::string{"--probe"}
                                                  : fmt::format("--rank={}", spec_.setup.rank);
    if (faults != nullptr)
      spec_.executable = faults->executable_for(spec_.setup.rank, spec_.executable);
    const int pid = spawn(spec_.executable, role, spec_.environment, theirs);
    const std::scoped_lock lock{mutex_};
    pid_ = pid;
    // Some sandboxes lack pidfds. The machine then polls once the socket has closed.
    pidfd_ = unique_fd{static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))};
    if (sentence_)
      send_signal(SIGKILL);
  } catch (const std::exception& error) {
    finish({fmt::format("it could not be started: {}", error.what()), fault_reason::start_failed});
  }
}

/// A worker without its socket is of no use, even if it should still be alive.
void worker_process::hang_up() {
  hung_up_ = true;
  const std::scoped_lock lock{mutex_};
  if (state_ != life::running)
    return;
  exit_ = peek_exit(pid_);
  state_ = life::dying;
  send_signal(SIGKILL);
}

void worker_process::check_lost() {
  if (state_ != life::dying || !spec_.on_lost)
    return;
  std::unique_lock lock{mutex_};
  const auto end = sentence_ ? *sentence_ : natural_end(exit_);
  lock.unlock();
  spec_.on_ready = {};
  std::exchange(spec_.on_lost, {})(end);
}

epitaph worker_process::natural_end(std::optional<exit_status> exit) const {
  const auto last_words = channel_->shared().last_words.str();
  const auto seen = exit ? describe(*exit) : "it exited";
  const bool own_fault = !last_words.empty() || !exit || !from_outside(*exit);
  return {last_words.empty() ? seen : "it failed: " + last_words,
          ready_ ? fault_reason::died : fault_reason::start_failed,
          own_fault && user_code_ ? blame::request : blame::worker};
}

epitaph worker_process::end() {
  const std::scoped_lock lock{mutex_};
  return end_;
}

void worker_process::check_ready() {
  if (ready_ || channel_->shared().ready.load() == 0)
    return;
  ready_ = true;
  if (auto notify = std::exchange(spec_.on_ready, {}))
    notify();
}

void worker_process::check_liveness(time_point now, const config& settings) {
  siginfo_t info{};
  ::waitid(P_PID, static_cast<id_t>(pid()), &info, WSTOPPED | WNOHANG | WNOWAIT);
  stopped_since_ = info.si_pid != 0 ? std::min(stopped_since_, now) : never;
  if (later(stopped_since_, settings.stop_grace) <= now)
    kill({fmt::format("it stayed stopped for stop_grace ({:g} s)", seconds(settings.stop_grace)),
          fault_reason::stopped});
  else if (!ready_ && later(started_at_, settings.start_limit) <= now)
    kill(
        {fmt::format("it was not ready within start_limit ({:g} s)", seconds(settings.start_limit)),
         fault_reason::start_failed});
}

void worker_process::try_reap() {
  epitaph end;
  {
    const std::scoped_lock lock{mutex_};
    siginfo_t info{};
    const bool ours = ::waitid(P_PID, static_cast<id_t>(pid()), &info, WEXITED | WNOHANG) == 0;
    if (ours && info.si_pid == 0)
      return;
    state_ = life::exited;
    pidfd_ = {};
    // A service that ignores SIGCHLD, or waits for any child, has taken the status away.
    const bool signalled = !ours || info.si_code != CLD_EXITED;
    end = natural_end(ours ? exit_status{signalled, info.si_status} : exit_);
    end.signalled = signalled;
    if (sentence_)
      end = *sentence_;
    end_ = end;
  }
  finish(end);
}

void worker_process::finish(const epitaph& end) {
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
