#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace regroup::remote {

/// Owns a world's connection to one node, which is made again whenever it breaks. Nothing that was
/// sent on an earlier one can arrive. No call blocks.
class node_connection {
public:
  struct opened {
    /// `send` and `hang_up` take this number.
    std::uint64_t connection = 0;
    /// The node's IP address.
    std::string address;
  };

  struct broken {
    std::string cause;
    /// The node is there, and trying again will not help unless someone changes something.
    bool refused = false;
  };

  /// A string is a batch.
  using arrival = std::variant<opened, std::string, broken>;

  virtual ~node_connection() = default;

  virtual std::vector<arrival> take() = 0;

  /// Asks to be woken for the next arrival. Returns false if something has arrived.
  virtual bool try_sleep() = 0;

  // These two calls do nothing if that connection is over.
  virtual void send(std::uint64_t connection, std::string batch) = 0;
  virtual void hang_up(std::uint64_t connection, broken why) = 0;
};

} // namespace regroup::remote
