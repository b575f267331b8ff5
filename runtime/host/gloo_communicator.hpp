#pragma once

#include "runtime/base/protocol.hpp"

#include <gloo/context.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace regroup::runtime {

/// A Gloo context on loopback that another thread can abort.
///
/// Gloo has no abort of its own, and a transfer that is half done when its peer dies waits out the
/// whole timeout. So every buffer that a collective waits on is registered here and can be woken.
class gloo_communicator {
public:
  explicit gloo_communicator(const connect& what) : what_{what} {}

  comm_id id() const { return what_.comm; }

  /// Blocks until all members are connected, and throws if they cannot be. `publish` is given what
  /// the other members must `learn`.
  std::shared_ptr<gloo::Context> open(const std::function<void(byte_view)>& publish,
                                      duration limit);

  void learn(byte_view published);

  /// Makes every collective on this context throw, now and later. Once one has thrown, no thread
  /// touches its memory.
  void abort();

private:
  class store;
  class buffer;
  class transport;
  class context;

  connect what_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool aborted_ = false;
  std::map<std::string, std::vector<char>> learned_;
  std::set<gloo::transport::UnboundBuffer*> buffers_;
};

} // namespace regroup::runtime
