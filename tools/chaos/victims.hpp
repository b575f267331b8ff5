#pragma once

// Clients of a served world in processes of their own, which are killed and stopped.

#include "tools/chaos/tally.hpp"

#include <regroup/basic_client.hpp>

#include <atomic>
#include <thread>

namespace regroup::chaos {

/// Owns the thread that starts one victim after another, and strikes each at a random moment. It
/// tells `findings` of what a victim has found, and of what one has left half written.
class victim_striker {
public:
  victim_striker(basic_client world, std::string socket, std::size_t strikes, tally& findings,
                 std::uint64_t seed);

  std::size_t kills() const { return kills_; }
  std::size_t stops() const { return stops_; }
  /// How many kills have cut a lease off.
  std::size_t cut_leases() const { return cut_leases_; }
  bool finished() const { return finished_; }
  void finish_soon() { thread_.request_stop(); }

private:
  void run(const std::stop_token& stop);
  void strike_one(const std::stop_token& stop);
  void check_page(const any_buffer& page);

  basic_client world_;
  std::string socket_;
  std::size_t strikes_;
  tally& findings_;
  std::mt19937_64 random_;
  std::atomic<std::size_t> kills_{0};
  std::atomic<std::size_t> stops_{0};
  std::atomic<std::size_t> cut_leases_{0};
  std::atomic<bool> finished_{false};
  std::jthread thread_;
};

/// What a victim does besides the usual requests: it writes under a lease, and to a host buffer.
/// Returns once `findings` has one.
void use_shared_memory(const basic_client& world, tally& findings, std::uint64_t seed);

} // namespace regroup::chaos
