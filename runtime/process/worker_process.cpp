#include "runtime/process/worker_process.hpp"

#include "runtime/process/spawn.hpp"

#include <fmt/core.h>

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

namespace regroup::runtime {
namespace {

std::string describe_exit(const siginfo_t& info) {
  if (info.si_code == CLD_EXITED)
    return fmt::format("it exited with status {}", info.si_status);
  const char* name = ::sigabbrev_np(info.si_status);
  return name != nullptr ? fmt::format("it was killed by SIG{}", name)
                         : fmt::format("it was killed by signal {}", info.si_status);
}

} // namespace

void worker_process::kill(std::string cause, blame whom) {
  const std::scoped_lock lock{mutex_};
  if (state_ != life::running)
    return;
  sentence_ = {std::move(cause), whom, true};
  send_sigkill();
}

void worker_process::send_sigkill() {
  state_ = life::dying;
  if (pidfd_)
    ::syscall(SYS_pidfd_send_signal, pidfd_.get(), SIGKILL, nullptr, 0);
  else if (pid_ != 0)
    ::kill(pid_, SIGKILL);
}

void worker_process::start(const doorbell& service_bell, time_point now) {
  started_at_ = now;
  try {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw_errno("socketpair");
    unique_fd ours{ends[0]};
    const unique_fd theirs{ends[1]};
    const auto file = create_memory_file("regroup-link", sizeof(link_memory));
    channel_ = std::make_unique<channel>(
        channel{mapping{file, sizeof(link_memory)}, std::move(ours), doorbell{}});
    channel_->shared().setup = spec_.setup;
    channel_->shared().setup.service_pid = ::getpid();
    for (const auto* fd : {&file, &channel_->worker_bell.fd(), &service_bell.fd()}) {
      if (!send_descriptor(channel_->socket, *fd))
        throw_errno("sendmsg");
    }
    const auto role = spec_.setup.rank == no_rank ? std::string{"--probe"}
                                                  : fmt::format("--rank={}", spec_.setup.rank);
    const int pid = spawn(spec_.executable, role, spec_.environment, theirs);
    const std::scoped_lock lock{mutex_};
    pid_ = pid;
    // Some sandboxes lack pidfds. The machine then polls once the socket has closed.
    pidfd_ = unique_fd{static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))};
    if (sentence_)
      send_sigkill();
  } catch (const std::exception& error) {
    finish({fmt::format("it could not be started: {}", error.what())});
  }
}

/// A worker without its socket is of no use, even if it should still be alive.
void worker_process::hang_up() {
  hung_up_ = true;
  const std::scoped_lock lock{mutex_};
  if (state_ == life::running)
    send_sigkill();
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
    kill(fmt::format("it stayed stopped for stop_grace ({:g} s)", seconds(settings.stop_grace)),
         blame::worker);
  else if (!ready_ && later(started_at_, settings.start_limit) <= now)
    kill(fmt::format("it was not ready within start_limit ({:g} s)", seconds(settings.start_limit)),
         blame::worker);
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
    end.signalled = !ours || info.si_code != CLD_EXITED;
    if (const auto last_words = channel_->shared().last_words.str(); !last_words.empty())
      end.cause = "it failed: " + last_words;
    else
      end.cause = ours ? describe_exit(info) : "it exited";
    if (sentence_)
      end = *sentence_;
  }
  finish(end);
}

void worker_process::finish(const epitaph& end) {
  {
    const std::scoped_lock lock{mutex_};
    state_ = life::exited;
  }
  spec_.on_ready = {};
  if (auto notify = std::exchange(spec_.on_exit, {}))
    notify(end);
}

} // namespace regroup::runtime
