#pragma once

// The memory that the service shares with one worker.

#include "runtime/base/numbers.hpp"
#include "runtime/link/gates.hpp"
#include "runtime/link/ring.hpp"

#include <regroup/config.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

namespace regroup::runtime {

/// The version is raised whenever this layout, a message or a node's record changes. A worker
/// refuses any other, and so it does another release of regroup. It then exits with
/// `wrong_version_status`.
inline constexpr std::uint32_t link_version = 12;
inline constexpr int wrong_version_status = 3;
/// A worker exits with this if a limit keeps it from taking up its link.
inline constexpr int limit_status = 4;

/// The descriptor on which a worker finds its socket.
inline constexpr int worker_socket_fd = 3;
/// The descriptor from which a worker is started if its file is gone.
inline constexpr int worker_program_fd = 4;

/// Uploads and downloads cross the link in pieces of at most this size.
inline constexpr std::size_t chunk_bytes = 512 * kib;

/// Text of bounded length that is safe to read whatever was written over it.
template <std::size_t Size>
struct fixed_text {
  void assign(std::string_view text) {
    chars.fill('\0');
    text.copy(chars.data(), Size);
  }

  std::string str() const {
    const auto copy = chars;
    return {copy.begin(), std::ranges::find(copy, '\0')};
  }

  std::array<char, Size> chars;
};

/// What a worker is to be. One whose backend is `automatic` only takes stock of the machine.
struct worker_setup {
  /// These two fields never move, so that any worker can read them.
  std::uint32_t version = link_version;
  fixed_text<32> release{};
  int service_pid = 0;
  rank_id rank = no_rank;
  /// The GPU is chosen by its UUID, since its number depends on the process and the time. The
  /// worker fills in `device`.
  fixed_text<32> gpu{};
  int device = 0;
  backend_kind backend = backend_kind::automatic;
  engine_kind engine = engine_kind::automatic;
  isolation_kind isolation = isolation_kind::process;
  duration connect_limit{};
  /// Whether the worker is a spare, which has time to warm up before it is needed.
  bool spare = false;
  /// Whether a fourth descriptor holds the board of faults to inject.
  bool with_faults = false;
  /// The IP address at which Gloo's peers reach the worker. Empty means loopback.
  fixed_text<64> address{};
};

inline std::string version_mismatch(std::string_view library, std::uint32_t library_link,
                                    std::string_view worker, std::uint32_t worker_link) {
  const auto both = [](std::string_view release, std::uint32_t link) {
    return std::string{release} + " (link " + std::to_string(link) + ")";
  };
  return "the library is regroup " + both(library, library_link) + " and the worker " +
         both(worker, worker_link) + ": install both from one build";
}

/// `machine_info` without pointers.
struct inventory {
  struct gpu {
    fixed_text<96> name;
    std::uint64_t memory_bytes;
    int compute_capability;
    fixed_text<32> uuid;
    fixed_text<256> problem;
    int exclusive;
    int mps;
  };

  int built_with_cuda;
  int gpu_present;
  fixed_text<16> driver_version;
  fixed_text<16> nccl_version;
  fixed_text<512> cuda_problem;
  fixed_text<512> nccl_problem;
  std::uint32_t gpu_count;
  std::array<gpu, 64> gpus;
};

/// What a worker has last measured, in bytes.
struct memory_gauges {
  std::atomic<std::uint64_t> device_total;
  std::atomic<std::uint64_t> device_free;
};

/// What one side writes, and how the other knows to wake it.
struct link_side {
  /// This flag is set before this side sleeps. The side that clears it rings the doorbell.
  alignas(64) std::atomic<std::uint32_t> asleep;
  /// This side has more to write than fits, so it wants waking when the other side has read.
  std::atomic<std::uint32_t> needs_room;
  ring_positions message_positions;
  ring_positions chunk_positions;
  alignas(4096) std::array<std::byte, 256 * kib> messages;
  /// The bytes of transfers, in the order of their items.
  std::array<std::byte, 8 * chunk_bytes> chunks;

  ring_view message_ring() { return {&message_positions, messages}; }
  ring_view chunk_ring() { return {&chunk_positions, chunks}; }
};

/// This bound leaves room to pass any record on to another worker.
inline constexpr std::size_t longest_record = sizeof(link_side::messages) / 4;

/// What has made a worker give up.
enum class worker_trouble : std::uint8_t {
  other,
  /// Memory, threads or descriptors have run out, or the GPU takes no context for now.
  limit,
  /// The worker's context has faulted, so nothing that it had queued runs any more.
  context_dead,
  /// The worker's GPU's memory can no longer be trusted.
  device_lost,
};

/// The step of a sequence whose task is running. The attempt is 0 while there is none.
struct step_in_hand {
  std::atomic<std::uint64_t> attempt;
  std::atomic<std::int32_t> number;
};

/// All that the service and one worker share. All zeroes is its initial state.
struct link_memory {
  worker_setup setup;
  /// The worker sets this once it can take commands, or has filled in `machine`.
  std::atomic<std::uint32_t> ready;
  /// Why the worker gave up, if it could say.
  fixed_text<1024> last_words;
  std::atomic<worker_trouble> trouble;
  /// A thread cannot be killed, so it is told to end. It says whether the context has faulted.
  std::atomic<std::uint32_t> dismissed;
  std::atomic<std::uint32_t> context_lost;
  inventory machine;
  memory_gauges gauges;
  /// The last attempt that the worker has taken from its ring, for the flight recorder.
  alignas(64) std::atomic<std::uint64_t> last_taken;
  /// How many commands the worker had taken when its device was last idle.
  std::atomic<std::uint64_t> idle_after;
  step_in_hand running;
  /// When a Python actor's call should end, or has ended, if polling for that pays.
  std::atomic<time_point> call_due;
  link_side service;
  link_side worker;
  runtime::gates gates;
};

} // namespace regroup::runtime
