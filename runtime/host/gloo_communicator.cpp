#include "runtime/host/gloo_communicator.hpp"

#include "runtime/base/ensure.hpp"
#include "runtime/base/os.hpp"

#include <gloo/common/error.h>
#include <gloo/transport/pair.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <sys/epoll.h>

#include <cstring>
#include <future>
#include <stdexcept>

namespace regroup::runtime {
namespace {

using std::chrono::milliseconds;
namespace wire = gloo::transport;

[[noreturn]] void throw_aborted() {
  throw std::runtime_error{"the communicator was aborted"};
}

/// Each ring turns the device's event loop once. A pair that calls its peer waits for a turn, and
/// an idle loop makes one only every 10 ms.
doorbell bell_of(wire::Device& device) {
  struct ignoring final : wire::tcp::Handler {
    void handleEvents(int /*events*/) override {}
  };
  static auto* const handler = new ignoring; // never destroyed: the process may exit meanwhile
  doorbell bell;
  dynamic_cast<wire::tcp::Device&>(device).registerDescriptor(
      bell.fd().get(), static_cast<int>(EPOLLIN | EPOLLET), handler);
  return bell;
}

/// Ends any wait for a peer to connect. Gloo closes every pair when one wait times out, and unlike
/// `Pair::close` that sends no reset, which can make a peer that is just connecting terminate.
void hang_up(wire::Context& pairs) try {
  pairs.createUnboundBuffer(nullptr, 0)->waitRecv(milliseconds{1});
} catch (const gloo::IoException&) {
  return;
}

} // namespace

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

class gloo_communicator::context final : public gloo::Context {
public:
  /// The ledger keeps the time, so Gloo waits until it is aborted.
  context(gloo_communicator& owner, const std::shared_ptr<wire::Context>& pairs)
      : Context{pairs->rank, pairs->size} {
    constexpr std::chrono::hours a_year{24 * 365};
    setTimeout(a_year);
    pairs->setTimeout(a_year);
    transportContext_ = std::make_shared<transport>(owner, pairs);
  }
};

std::shared_ptr<gloo::Context>
gloo_communicator::open(const std::string& address, const std::function<void(byte_view)>& publish,
                        duration limit) {
  wire::tcp::attr where;
  where.hostname = address;
  const auto device = wire::tcp::CreateDevice(where);
  const auto pairs = device->createContext(what_.member, what_.members);
  pairs->setTimeout(
      std::chrono::ceil<milliseconds>(std::min<duration>(limit, std::chrono::hours{1})));
  addresses own;
  for (int peer = 0; peer < what_.members; ++peer)
    own.push_back(peer == what_.member ? std::vector<char>{}
                                       : pairs->createPair(peer)->address().bytes());
  connect_pairs(*device, *pairs, exchange(own, publish));
  return std::make_shared<context>(*this, pairs);
}

/// What travels is the member's number, and then its addresses, which are of one length.
gloo_communicator::addresses
gloo_communicator::exchange(const addresses& own, const std::function<void(byte_view)>& publish) {
  std::vector<char> entry(sizeof what_.member);
  std::memcpy(entry.data(), &what_.member, entry.size());
  for (const auto& address : own)
    entry.insert(entry.end(), address.begin(), address.end());
  publish(std::as_bytes(std::span{entry}));

  std::unique_lock lock{mutex_};
  changed_.wait(lock, [&] { return aborted_ || learned_.size() + 1 >= own.size(); });
  if (aborted_)
    throw_aborted();
  addresses theirs(own.size());
  for (const auto& [peer, address] : learned_)
    theirs.at(static_cast<std::size_t>(peer)) = address;
  return theirs;
}

void gloo_communicator::learn(byte_view published) {
  int peer = 0;
  ensure(published.size() > sizeof peer && what_.members > 1, "Gloo's rendezvous has addresses");
  std::memcpy(&peer, published.data(), sizeof peer);
  const auto all = text_of(published).substr(sizeof peer);
  const auto length = all.size() / static_cast<std::size_t>(what_.members - 1);
  const auto place = static_cast<std::size_t>(what_.member - (peer < what_.member ? 1 : 0));
  const auto address = all.substr(place * length, length);
  const std::scoped_lock lock{mutex_};
  learned_[peer].assign(address.begin(), address.end());
  changed_.notify_all();
}

/// The side of a pair that listens blocks until its peer calls, so a second thread does that.
void gloo_communicator::connect_pairs(wire::Device& device, wire::Context& pairs,
                                      const addresses& theirs) {
  const auto loop = bell_of(device);
  auto connecting = std::async(std::launch::async, [&] {
    for (int peer = 0; peer < pairs.size; ++peer) {
      if (peer != pairs.rank)
        pairs.getPair(peer)->connect(theirs[static_cast<std::size_t>(peer)]);
    }
  });
  while (connecting.wait_for(std::chrono::microseconds{200}) != std::future_status::ready) {
    if (std::unique_lock lock{mutex_}; aborted_) {
      lock.unlock();
      hang_up(pairs);
      throw_aborted();
    }
    loop.ring();
  }
  connecting.get();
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
