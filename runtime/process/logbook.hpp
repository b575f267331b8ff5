#pragma once

#include "runtime/base/side_thread.hpp"
#include "runtime/base/text.hpp"

#include <regroup/config.hpp>

#include <atomic>

namespace regroup::runtime {

/// Takes a world's log to its sink without ever waiting for that. Any thread may write.
class logbook {
public:
  explicit logbook(const config& settings) : world_{settings.name}, sink_{settings.log} {}

  bool kept() const { return sink_ != nullptr; }

  void write(log_level level, rank_id rank, std::string_view text, bool from_worker = false,
             std::string_view node = {}) {
    if (!kept())
      return;
    if (thread_.backlog() >= longest_backlog) {
      ++dropped_;
      return;
    }
    thread_.post([this, record = log_record{std::chrono::system_clock::now(), level, world_, rank,
                                            from_worker, one_line(text), std::string{node}}] {
      deliver(record);
    });
  }

  std::uint64_t dropped() const { return dropped_; }

  /// Waits until the sink has had all.
  void close() { thread_.finish(); }

private:
  static constexpr std::size_t longest_backlog = 4096;

  void deliver(const log_record& record) try { sink_(record); } catch (...) {
    ++dropped_;
  }

  std::string world_;
  log_sink sink_;
  std::atomic<std::uint64_t> dropped_{0};
  side_thread thread_{"regroup-log"};
};

} // namespace regroup::runtime
