#pragma once

#include "runtime/base/numbers.hpp"
#include "runtime/base/side_thread.hpp"
#include "runtime/base/text.hpp"

#include <regroup/config.hpp>

#include <atomic>

namespace regroup::runtime {

/// Owns the thread that takes a world's log to its sink, so that no writer ever waits for the sink.
/// Any thread may write.
class log_writer {
public:
  /// Throws `std::system_error` if there is a sink, and no thread for it.
  explicit log_writer(const config& settings)
      : world_{settings.name}, grace_{settings.fence_grace} {
    outlet_->sink = settings.log;
    if (kept())
      thread_.start();
  }
  log_writer(const log_writer&) = delete;
  log_writer& operator=(const log_writer&) = delete;
  ~log_writer() { close(); }

  bool kept() const { return outlet_->sink != nullptr; }

  void write(log_level level, rank_id rank, std::string_view text, bool from_worker = false,
             std::string_view node = {}) {
    if (!kept())
      return;
    if (closed_ || thread_.backlog() >= longest_backlog) {
      ++outlet_->dropped;
      return;
    }
    thread_.post([to = outlet_, record = log_record{std::chrono::system_clock::now(), level, world_,
                                                    rank, from_worker, one_line(text),
                                                    std::string{node}}] { to->deliver(record); });
  }

  std::uint64_t dropped() const { return outlet_->dropped; }

  /// Waits until the sink has had all records, for at most `fence_grace`. Later records are
  /// dropped.
  void close() {
    closed_ = true;
    thread_.finish(later(std::chrono::steady_clock::now(), grace_));
  }

private:
  static constexpr std::size_t longest_backlog = 4096;

  /// A call of the sink that is left behind keeps this alive.
  struct outlet {
    void deliver(const log_record& record) try { sink(record); } catch (...) {
      ++dropped;
    }

    log_sink sink;
    std::atomic<std::uint64_t> dropped{0};
  };

  std::string world_;
  duration grace_;
  std::shared_ptr<outlet> outlet_ = std::make_shared<outlet>();
  std::atomic<bool> closed_{false};
  side_thread thread_{"regroup-log"};
};

} // namespace regroup::runtime
