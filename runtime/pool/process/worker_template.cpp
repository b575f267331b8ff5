#include "runtime/pool/process/worker_template.hpp"

#include "runtime/pool/process/process_stat.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace regroup::runtime {
namespace {

/// Owns a worker's process that is the template's child, until it is known to have exited.
class forked_process final : public worker_body {
public:
  explicit forked_process(unique_fd reports) : reports_{std::move(reports)} {}

  int pid() const override { return pid_; }
  int exit_fd() const override { return reports_ ? reports_.get() : pidfd_.get(); }

  /// A worker that can no longer say its id exits before it has touched anything.
  void end() override {
    if (pid_ == 0)
      ::shutdown(reports_.get(), SHUT_RDWR);
    ended_ = true;
    signal(SIGKILL);
  }

  void signal(int number) override {
    if (pidfd_)
      ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
    else if (pid_ != 0 && !status_)
      ::kill(pid_, number);
  }

  bool is_stopped() const override { return stat_of(pid_).value_or(process_stat{}).state == 'T'; }

  bool reap() override {
    read_reports();
    if (status_ || reports_)
      return status_.has_value();
    // The template is gone, and its workers are being killed.
    const auto now = stat_of(pid_);
    return pid_ == 0 || (now ? now->state == 'Z' && now->threads == 1 : ::kill(pid_, 0) != 0);
  }

  std::optional<exit_status> status() const override {
    if (status_ || !reports_)
      return status_.value_or(exit_status{true, SIGKILL});
    return stat_of(pid_).value_or(process_stat{}).exit;
  }

  void read_reports() override {
    for (std::array<std::int32_t, 2> record{}; reports_;) {
      const auto bytes = ::recv(reports_.get(), record.data(), sizeof record, MSG_DONTWAIT);
      if (bytes < 0 && errno == EAGAIN)
        return;
      if (bytes != sizeof record)
        reports_ = {};
      else if (record[0] != 0)
        status_ = from_wait_status(record[1]);
      else if (record[1] > 0)
        adopt(record[1]);
    }
  }

private:
  void adopt(int id) {
    pid_ = id;
    pidfd_ = unique_fd::try_open([id] { return ::syscall(SYS_pidfd_open, id, 0); });
    if (ended_)
      signal(SIGKILL);
  }

  unique_fd reports_;
  unique_fd pidfd_;
  int pid_ = 0;
  bool ended_ = false;
  std::optional<exit_status> status_;
};

unique_fd file_of(const std::vector<std::string>& environment) {
  std::string text;
  for (const auto& entry : without_repeats(environment))
    (text += entry) += '\0';
  auto file = create_memory_file("regroup-environment", text.size() + 1);
  std::ranges::copy(bytes_of(text), mapping{file, text.size() + 1}.bytes().begin());
  return file;
}

} // namespace

std::unique_ptr<worker_body> worker_template::fork(launch_plan plan, const unique_fd& socket,
                                                   const unique_fd& output) {
  auto [ours, theirs] = socket_pair();
  const auto environment = file_of(plan.environment);
  for (const auto* fd : {&socket, &output, &environment}) {
    if (!send_descriptor(ours, *fd))
      throw_errno("sendmsg");
  }
  if (process_ && process_->reap())
    process_.reset();
  if (!process_) {
    auto ends = socket_pair();
    plan.executable = command_.front();
    plan.arguments.assign(command_.begin() + 1, command_.end());
    plan.program = nullptr;
    // If the template cannot start, it says why as the first worker.
    process_ = start_process(plan, ends.second, output);
    socket_ = std::move(ends.first);
  }
  if (!send_descriptor(socket_, theirs))
    throw_errno("sendmsg");
  return std::make_unique<forked_process>(std::move(ours));
}

/// The template exits when its socket closes, once it has reaped its own children.
void worker_template::stop() {
  using namespace std::chrono_literals;
  socket_ = {};
  const auto patience = std::chrono::steady_clock::now() + 1s;
  for (; process_ && !process_->reap(); std::this_thread::sleep_for(1ms)) {
    if (std::chrono::steady_clock::now() > patience)
      process_->end();
  }
  process_.reset();
}

} // namespace regroup::runtime
