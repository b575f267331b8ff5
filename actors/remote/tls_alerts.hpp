#pragma once

#include <optional>
#include <string>

struct ssl_st;

namespace regroup::remote {

/// Learns why TLS has failed, from the alert that either side sends. CAF shows neither its
/// sessions' objects nor, from version 1 on, their errors. So while this exists it attaches itself
/// to each session that this thread makes, and hears those that this thread drives.
class alert_listener {
public:
  struct verdict {
    std::string cause;
    /// One side has turned down the other's certificate.
    bool rejected = false;
  };

  /// Also empties the thread's queue of errors, where one would fail the next call on any session.
  alert_listener();
  alert_listener(const alert_listener&) = delete;
  alert_listener& operator=(const alert_listener&) = delete;
  ~alert_listener();

  /// Nothing if the peer has merely gone away.
  std::optional<verdict> heard() const;

  /// The last session that this thread has made meanwhile.
  const ssl_st* session() const { return session_; }

  void note(int alert, bool from_peer);
  void note(const ssl_st* made) { session_ = made; }

private:
  std::optional<int> alert_;
  bool from_peer_ = false;
  const ssl_st* session_ = nullptr;
};

} // namespace regroup::remote
