#pragma once

#include "runtime/base/protocol.hpp"

#include <gloo/context.h>
#include <gloo/transport/context.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace regroup::runtime {

/// A Gloo context that another thread can abort.
///
/// Gloo has no abort of its own, and a transfer that is half done when its peer dies waits out the
/// whole timeout. So every buffer that a collective waits on is registered here and can be woken.
class gloo_communicator {
public:
  explicit gloo_communicator(const connect& what) : what_{what} {}

  comm_id id() const { return what_.comm; }

  /// Blocks until all members are connected, and throws if they cannot be. `publish` is given what
  /// the other members must `learn`.
  std::shared_ptr<gloo::Context>
  open(const std::string& address, const std::function<void(byte_view)>& publish, duration limit);

  void learn(byte_view published);

  /// Makes `open` and every collective throw, now and later. Once a collective has thrown, no
  /// thread touches its memory.
  void abort();

private:
  class buffer;
  class transport;
  class context;

  /// One for each member, but empty for oneself.
  using addresses = std::vector<std::vector<char>>;

  /// Gives each member the address that is meant for it, and returns those meant for this one.
  addresses exchange(const addresses& own, const std::function<void(byte_view)>& publish);
  void connect_pairs(gloo::transport::Device& device, gloo::transport::Context& pairs,
                     const addresses& theirs);

  connect what_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool aborted_ = false;
  std::map<int, std::vector<char>> learned_;
  std::set<gloo::transport::UnboundBuffer*> buffers_;
};

} // namespace regroup::runtime
