#include "runtime/pool/process/process_link.hpp"

#include <cstring>
#include <deque>

namespace regroup::runtime {
namespace {

/// Bytes copied each way between two flushes. It bounds how long a transfer holds the world's turn.
constexpr std::uint64_t copy_budget = 4 * chunk_bytes;

/// Owns the service's end of the link to one worker, and the transfers that are open on it.
class process_link final : public link {
public:
  explicit process_link(std::shared_ptr<worker_process> process)
      : process_{std::move(process)},
        end_{process_->link_channel().shared().service, process_->link_channel().shared().worker,
             process_->link_channel().socket, process_->link_channel().worker_bell} {}

  void send(const command& what, byte_view tail, shared_fd descriptor) override {
    process_->count_command();
    end_.send(what, tail, std::move(descriptor));
  }

  void transfer(const work_item& next, const payload& data) override {
    send(next, {}, {});
    (next.what.kind == work_kind::upload ? uploads_ : downloads_).push_back({next.ticket, data});
  }

  std::optional<delivery<report>> receive() override {
    if (auto message = end_.receive<report>())
      return message;
    // A download is finished when its last byte is here, which only this side can know.
    while (!downloads_.empty() && downloaded_ < copy_budget) {
      auto& next = downloads_.front();
      const auto bytes = next.next_chunk();
      const auto* chunk = end_.peek_chunk(bytes);
      if (chunk == nullptr)
        break;
      std::memcpy(next.data.destination + next.moved, chunk, bytes);
      end_.pop_chunk();
      downloaded_ += bytes;
      if (advance(next, bytes)) {
        const finished done{next.ticket};
        downloads_.pop_front();
        return delivery<report>{done};
      }
    }
    return std::nullopt;
  }

  bool flush() override {
    downloaded_ = 0;
    for (std::uint64_t uploaded = 0; !uploads_.empty() && uploaded < copy_budget;) {
      auto& next = uploads_.front();
      const auto bytes = next.next_chunk();
      auto* chunk = end_.reserve_chunk(bytes);
      if (chunk == nullptr)
        break;
      std::memcpy(chunk, next.data.source + next.moved, bytes);
      end_.commit_chunk();
      uploaded += bytes;
      if (advance(next, bytes))
        uploads_.pop_front();
    }
    return end_.flush();
  }

  bool transferred() override { return std::exchange(transferred_, false); }

  void request_wakeup() override { end_.request_wakeup(); }
  void cancel_wakeup() override { end_.cancel_wakeup(); }

  bool backlogged() const override { return end_.backlogged(); }
  std::uint64_t last_taken() const override { return process_->link_channel().shared().last_taken; }
  time_point call_due() const override { return process_->link_channel().shared().call_due; }
  bool close_gate(const ticket& which) override {
    return process_->link_channel().shared().gates.close(which);
  }
  std::uint64_t serial() const override { return process_->id(); }
  life state() const override { return process_->state(); }
  fault_reason reason() const override { return process_->reason(); }
  exit_cause end() const override { return process_->end(); }
  const memory_gauges& gauges() const override { return process_->link_channel().shared().gauges; }
  void entrust(bool user_code) override { process_->entrust(user_code); }
  void set_warm(bool warm) override { process_->set_warm(warm); }
  void set_standby() override { process_->set_standby(); }
  void kill(exit_cause why) override { process_->kill(std::move(why)); }

private:
  struct open_transfer {
    runtime::ticket ticket;
    payload data;
    std::uint64_t moved = 0;

    std::size_t next_chunk() const { return std::min(chunk_bytes, data.bytes - moved); }
  };

  /// Returns whether the transfer is complete.
  bool advance(open_transfer& next, std::size_t bytes) {
    transferred_ = true;
    next.moved += bytes;
    return next.moved == next.data.bytes;
  }

  std::shared_ptr<worker_process> process_;
  endpoint end_;
  std::deque<open_transfer> uploads_;
  std::deque<open_transfer> downloads_;
  std::uint64_t downloaded_ = 0;
  bool transferred_ = false;
};

} // namespace

std::unique_ptr<link> link_to(std::shared_ptr<worker_process> process) {
  return std::make_unique<process_link>(std::move(process));
}

} // namespace regroup::runtime
