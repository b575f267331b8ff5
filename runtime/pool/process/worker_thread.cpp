#include "runtime/base/side_thread.hpp"
#include "runtime/pool/process/worker_body.hpp"

namespace regroup::runtime {
namespace {

/// Owns the thread that a worker runs as, inside the service.
class worker_thread final : public worker_body {
public:
  worker_thread(const in_service& code, link_memory& shared, unique_fd socket,
                std::shared_ptr<const void> keeper)
      : shared_{shared},
        thread_{start_quietly("regroup-worker",
                              [&code, given = std::make_shared<unique_fd>(std::move(socket)),
                               kept = std::move(keeper), ended = ended_,
                               at_limit = at_limit_]() mutable {
                                *at_limit = code.serve(*given);
                                given.reset();
                                kept.reset();
                                ended->ring();
                              })} {}

  worker_thread(const worker_thread&) = delete;
  worker_thread& operator=(const worker_thread&) = delete;

  /// A thread that is stuck owns all that it uses, and is left to end by itself.
  ~worker_thread() override {
    if (thread_.joinable())
      thread_.detach();
  }

  int exit_fd() const override { return ended_->fd().get(); }

  void end() override { shared_.dismissed = 1; }

  bool reap() override {
    if (!ended_->clear())
      return false;
    thread_.join();
    return true;
  }

  std::optional<exit_status> status() const override {
    return *at_limit_ ? std::optional{exit_status{false, limit_status}} : std::nullopt;
  }

private:
  link_memory& shared_;
  std::shared_ptr<const doorbell> ended_ = std::make_shared<doorbell>();
  std::shared_ptr<std::atomic<bool>> at_limit_ = std::make_shared<std::atomic<bool>>();
  std::thread thread_;
};

} // namespace

std::unique_ptr<worker_body> start_thread(const in_service& code, link_memory& shared,
                                          unique_fd socket, std::shared_ptr<const void> keeper) {
  return std::make_unique<worker_thread>(code, shared, std::move(socket), std::move(keeper));
}

} // namespace regroup::runtime
