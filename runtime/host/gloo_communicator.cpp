#include "runtime/host/gloo_communicator.hpp"

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <stdexcept>

namespace regroup::runtime {
namespace {

using std::chrono::milliseconds;
namespace wire = gloo::transport;

[[noreturn]] void throw_aborted() {
  throw std::runtime_error{"the communicator was aborted"};
}

} // namespace

/// Gloo's rendezvous, carried by the world. An entry travels as its key, a zero and its value.
class gloo_communicator::store final : public gloo::rendezvous::Store {
public:
  store(gloo_communicator& owner, const std::function<void(byte_view)>& publish)
      : owner_{owner}, publish_{publish} {}

  void set(const std::string& key, const std::vector<char>& data) override {
    const auto entry = key + '\0' + std::string(data.begin(), data.end());
    owner_.learn(bytes_of(entry));
    publish_(bytes_of(entry));
  }

  std::vector<char> get(const std::string& key) override {
    std::unique_lock lock{owner_.mutex_};
    owner_.changed_.wait(lock, [&] { return owner_.aborted_ || owner_.learned_.contains(key); });
    if (owner_.aborted_)
      throw_aborted();
    return owner_.learned_[key];
  }

  using Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const auto& key : keys)
      get(key);
  }

private:
  gloo_communicator& owner_;
  const std::function<void(byte_view)>& publish_;
};

/// Gloo's algorithms ignore that a wait was aborted, so this turns it into an exception.
class gloo_communicator::buffer final : public wire::UnboundBuffer {
public:
  buffer(gloo_communicator& owner, std::unique_ptr<wire::UnboundBuffer> inner)
      : UnboundBuffer{inner->ptr, inner->size}, owner_{owner}, inner_{std::move(inner)} {
    const std::scoped_lock lock{owner_.mutex_};
    if (owner_.aborted_)
      throw_aborted();
    owner_.buffers_.insert(inner_.get());
  }
  buffer(const buffer&) = delete;
  buffer& operator=(const buffer&) = delete;

  /// The inner buffer's destructor then waits until the transport's thread has let go of it.
  ~buffer() override {
    const std::scoped_lock lock{owner_.mutex_};
    owner_.buffers_.erase(inner_.get());
  }

  bool waitRecv(int* rank, milliseconds timeout) override {
    if (!inner_->waitRecv(rank, timeout))
      throw_aborted();
    return true;
  }

  bool waitSend(int* rank, milliseconds timeout) override {
    if (!inner_->waitSend(rank, timeout))
      throw_aborted();
    return true;
  }

  void abortWaitRecv() override { inner_->abortWaitRecv(); }
  void abortWaitSend() override { inner_->abortWaitSend(); }

  void send(int rank, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    inner_->send(rank, slot, offset, bytes);
  }

  void recv(int rank, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    inner_->recv(rank, slot, offset, bytes);
  }

  void recv(std::vector<int> ranks, std::uint64_t slot, std::size_t offset,
            std::size_t bytes) override {
    inner_->recv(std::move(ranks), slot, offset, bytes);
  }

private:
  gloo_communicator& owner_;
  std::unique_ptr<wire::UnboundBuffer> inner_;
};

class gloo_communicator::transport final : public wire::Context {
public:
  transport(gloo_communicator& owner, std::shared_ptr<wire::Context> inner)
      : Context{inner->rank, inner->size}, owner_{owner}, inner_{std::move(inner)} {}

  std::unique_ptr<wire::Pair>& getPair(int peer) override { return inner_->getPair(peer); }
  std::unique_ptr<wire::Pair>& createPair(int peer) override { return inner_->createPair(peer); }

  std::unique_ptr<wire::UnboundBuffer> createUnboundBuffer(void* data, std::size_t bytes) override {
    return std::make_unique<buffer>(owner_, inner_->createUnboundBuffer(data, bytes));
  }

private:
  gloo_communicator& owner_;
  std::shared_ptr<wire::Context> inner_;
};

class gloo_communicator::context final : public gloo::rendezvous::Context {
public:
  using Context::Context;

  /// From here on the ledger keeps the time, and Gloo waits until it is aborted.
  void make_abortable(gloo_communicator& owner) {
    constexpr std::chrono::hours a_year{24 * 365};
    setTimeout(a_year);
    transportContext_->setTimeout(a_year);
    transportContext_ = std::make_shared<transport>(owner, transportContext_);
  }
};

std::shared_ptr<gloo::Context>
gloo_communicator::open(const std::function<void(byte_view)>& publish, duration limit) {
  wire::tcp::attr loopback;
  loopback.hostname = "127.0.0.1";
  auto device = wire::tcp::CreateDevice(loopback);
  auto opened = std::make_shared<context>(what_.member, what_.members);
  opened->setTimeout(
      std::chrono::ceil<milliseconds>(std::min<duration>(limit, std::chrono::hours{1})));
  store rendezvous{*this, publish};
  opened->connectFullMesh(rendezvous, device);
  opened->make_abortable(*this);
  return opened;
}

void gloo_communicator::learn(byte_view published) {
  const auto entry = text_of(published);
  const auto key = entry.substr(0, entry.find('\0'));
  const auto value = entry.substr(std::min(entry.size(), key.size() + 1));
  const std::scoped_lock lock{mutex_};
  learned_[std::string{key}].assign(value.begin(), value.end());
  changed_.notify_all();
}

void gloo_communicator::abort() {
  const std::scoped_lock lock{mutex_};
  aborted_ = true;
  changed_.notify_all();
  for (auto* waited_on : buffers_) {
    waited_on->abortWaitRecv();
    waited_on->abortWaitSend();
  }
}

} // namespace regroup::runtime
