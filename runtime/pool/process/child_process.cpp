#include "runtime/pool/process/process_stat.hpp"
#include "runtime/pool/process/spawn.hpp"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace regroup::runtime {
namespace {

/// Owns a worker's process until it has been reaped.
class child_process final : public worker_body {
public:
  explicit child_process(int id)
      : pid_{id}, pidfd_{unique_fd::try_open([id] { return ::syscall(SYS_pidfd_open, id, 0); })} {}

  int pid() const override { return pid_; }
  int exit_fd() const override { return pidfd_.get(); }

  void end() override { signal(SIGKILL); }

  void signal(int number) override {
    if (pidfd_)
      ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
    else if (!reaped_) // the id may then be another process's
      ::kill(pid_, number);
  }

  bool is_stopped() const override {
    siginfo_t info{};
    ::waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WNOHANG | WNOWAIT);
    return info.si_pid != 0;
  }

  bool reap() override {
    siginfo_t info{};
    // While the process has not been waited for, its id is no other group's.
    if (::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
        info.si_pid != 0)
      ::kill(-pid_, SIGKILL);
    // A service that ignores SIGCHLD, or waits for any child, has taken the status away.
    const bool ours = ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG) == 0;
    if (ours && info.si_pid == 0)
      return false;
    if (ours)
      status_ = {info.si_code != CLD_EXITED, info.si_status};
    pidfd_ = {};
    reaped_ = true;
    return true;
  }

  std::optional<exit_status> status() const override {
    return reaped_ ? status_ : stat_of(pid_).value_or(process_stat{}).exit;
  }

private:
  int pid_;
  unique_fd pidfd_;
  bool reaped_ = false;
  std::optional<exit_status> status_;
};

} // namespace

std::unique_ptr<worker_body> start_process(const launch_plan& plan, const unique_fd& socket,
                                           const unique_fd& output) {
  return std::make_unique<child_process>(spawn(plan, socket, output));
}

} // namespace regroup::runtime
