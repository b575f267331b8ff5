#include "runtime/worker/host/gloo_communicator.hpp"

#include "runtime/base/ensure.hpp"

#include <fmt/core.h>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <cstring>
#include <random>
#include <stdexcept>

namespace regroup::runtime {
namespace {

[[noreturn]] void throw_aborted() {
  throw std::runtime_error{"the communicator was aborted"};
}

/// Runs `action`, and puts `aim` before the cause of a failure.
template <class Action>
decltype(auto) trying_to(std::string_view aim, Action action) try {
  return action();
} catch (const std::exception& error) {
  const auto cause = fmt::format("cannot {}: {}", aim, error.what());
  // Every port is one that the system chooses, on an address that this machine has.
  if (const auto* refusal = dynamic_cast<const std::system_error*>(&error);
      refusal != nullptr && (refusal->code() == std::errc::address_in_use ||
                             refusal->code() == std::errc::address_not_available))
    throw out_of_ports{cause + " (raise the limit on ports: net.ipv4.ip_local_port_range)"};
  throw std::runtime_error{cause};
}

/// Owns pairs that are connected already, as a context for Gloo's algorithms.
class context_of_pairs final : public gloo::Context {
public:
  /// The ledger keeps the time, so Gloo waits until it is aborted.
  explicit context_of_pairs(const std::shared_ptr<gloo::transport::Context>& pairs)
      : Context{pairs->rank, pairs->size} {
    constexpr std::chrono::hours a_year{24 * 365};
    setTimeout(a_year);
    pairs->setTimeout(a_year);
    transportContext_ = pairs;
  }
};

} // namespace

const std::shared_ptr<gloo::Context>&
gloo_communicator::open(gloo_device& device, const std::string& host,
                        const std::function<void(byte_view)>& publish, duration limit) {
  limit = std::min<duration>(limit, std::chrono::hours{1});
  const auto own = trying_to("listen at a free port of " + host, [&] { return listen(host); });
  auto& loop = trying_to("start Gloo", [&]() -> auto& { return device.get(); });
  publish(bytes_of(std::string{text_of(std::as_bytes(std::span{&own, 1}))} + host));
  await_invitations();
  for (int peer = 0; peer < what_.member; ++peer)
    trying_to(fmt::format("call member {}", peer), [&] { call(peer, limit); });
  trying_to("answer the other members", [&] { answer_calls(own.key, limit); });
  listener_ = {};
  trying_to("give Gloo its sockets", [&] { make_context(loop); });
  return context_;
}

gloo_communicator::invitation gloo_communicator::listen(const std::string& host) {
  listener_ = listen_at({host});
  std::random_device entropy;
  return {std::uniform_int_distribution<std::uint64_t>{}(entropy), what_.member,
          port_of(listener_)};
}

void gloo_communicator::learn(byte_view published) {
  invitation theirs;
  ensure(published.size() > sizeof theirs, "Gloo's rendezvous has an address");
  std::memcpy(&theirs, published.data(), sizeof theirs);
  const std::scoped_lock lock{mutex_};
  learned_[theirs.member] = {theirs, std::string{text_of(published.subspan(sizeof theirs))}};
  changed_.notify_all();
}

void gloo_communicator::await_invitations() {
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [&] { return aborted_ || std::ssize(learned_) + 1 >= what_.members; });
  if (aborted_)
    throw_aborted();
}

void gloo_communicator::call(int peer, duration limit) {
  std::unique_lock lock{mutex_};
  const auto [theirs, host] = learned_.at(peer);
  lock.unlock();
  auto socket = dial({host, static_cast<std::uint16_t>(theirs.port)}, limit, give_up_);
  const greeting hello{theirs.key, what_.member};
  if (::send(socket.get(), &hello, sizeof hello, MSG_NOSIGNAL) < 0)
    throw_errno("send");
  sockets_[peer] = std::move(socket);
}

/// A caller that says nothing holds up no other, and one that says something else is dropped.
void gloo_communicator::answer_calls(std::uint64_t key, duration limit) {
  using namespace std::chrono_literals;
  const timespec timeout{limit / 1s, (limit % 1s).count()};
  std::vector<unique_fd> callers;
  while (std::ssize(sockets_) + 1 < what_.members) {
    std::vector<pollfd> watched{{give_up_.fd().get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    for (const auto& caller : callers)
      watched.push_back({caller.get(), POLLIN, 0});
    if (::ppoll(watched.data(), watched.size(), &timeout, nullptr) == 0)
      throw std::runtime_error{"not all of them have called in time"};
    if (watched[0].revents != 0)
      throw_aborted();
    for (std::size_t i = 0; i < callers.size(); ++i) {
      if (watched[i + 2].revents == 0)
        continue;
      auto caller = std::move(callers[i]);
      greeting hello;
      if (::recv(caller.get(), &hello, sizeof hello, 0) == sizeof hello && hello.key == key &&
          hello.member > what_.member && hello.member < what_.members)
        sockets_[static_cast<int>(hello.member)] = std::move(caller);
    }
    std::erase_if(callers, std::logical_not{});
    if (watched[1].revents == 0)
      continue;
    if (auto caller = unique_fd::try_open([&] {
          return ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        }))
      callers.push_back(std::move(caller));
    else if (errno != EAGAIN && errno != ECONNABORTED)
      throw_errno("accept");
  }
}

void gloo_communicator::make_context(gloo::transport::tcp::Device& device) {
  const auto pairs = device.createContext(what_.member, what_.members);
  context_ = std::make_shared<context_of_pairs>(pairs);
  for (auto& [peer, socket] : sockets_) {
    constexpr int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    auto pair = std::make_unique<gloo_pair>(dynamic_cast<gloo::transport::tcp::Context&>(*pairs),
                                            device, peer, socket);
    const std::scoped_lock lock{mutex_};
    pairs_.push_back(pair.get());
    pairs->getPair(peer) = std::move(pair);
    if (aborted_)
      throw_aborted();
  }
}

void gloo_communicator::abort() {
  const std::scoped_lock lock{mutex_};
  aborted_ = true;
  changed_.notify_all();
  give_up_.ring();
  for (auto* pair : pairs_)
    pair->hang_up();
}

void gloo_communicator::close() {
  std::unique_lock lock{mutex_};
  pairs_.clear();
  lock.unlock();
  context_.reset();
  sockets_.clear();
  listener_ = {};
}

} // namespace regroup::runtime
