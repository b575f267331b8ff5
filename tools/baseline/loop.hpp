#pragma once

// Hand-written loops with no actors, ledger or link. Each is one process of regroup-baseline, or as
// many as it has ranks.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace regroup::baseline {

/// The numbers on the command line after the loop's name.
using arguments = std::vector<std::size_t>;

/// Between 1/2 and 2, of either sign.
std::vector<float> random_floats(std::size_t bytes);

/// Reads a count from each line of the standard input, and answers with that many times of `once`,
/// in microseconds. `announce` tells other ranks the count first, and 0 at the end.
void serve(const std::function<void()>& once,
           const std::function<void(std::uint64_t)>& announce = {});

/// The same for a loop that takes its own times.
void serve_times(const std::function<std::vector<double>(std::uint64_t)>& run);

/// What the other ranks do meanwhile. `hear` ignores its argument, and returns what was announced.
void follow(const std::function<void()>& once,
            const std::function<std::uint64_t(std::uint64_t)>& hear);

/// DEVICE RANKS BYTES SETS LAUNCHES: regroup's kernel, launched for one set after another, and then
/// one wait.
void run_kernel(const arguments& given);

/// DEVICE RANKS BYTES: one such launch that averages in place, and its wait.
void run_kernel_in_place(const arguments& given);

/// DEVICE RANKS BYTES: the same work out of place, posted to a resident kernel and polled for.
void run_resident(const arguments& given);

/// DEVICE KERNELS: a graph of so many `mix`, which is never updated, and its wait.
void run_graph(const arguments& given);

/// DEVICE LAYERS POSITIONS: a graph that uploads a token and its position, runs `append` and an
/// all-reduce of one rank in turns, and downloads 4 bytes; and its wait.
void run_token(const arguments& given);

/// DEVICE BYTES DIRECTION: one copy, on the device (0), to it (1) or from it (2).
void run_copy(const arguments& given);

/// BYTES IN_PLACE DEVICE...: an all-reduce on a blocking communicator. It averages if it is in
/// place, and else sums.
void run_nccl(const arguments& given);

/// DEVICE: an empty kernel, and a wait.
void run_launch(const arguments& given);

/// DEVICE COUNT ROUNDS: `churn`, an all-reduce of one rank in place, an axpy, and one wait.
void run_step(const arguments& given);

/// DEVICE COUNT ROUNDS PAIRS: `churn` and an all-reduce of one rank in turns, and one wait.
void run_decode(const arguments& given);

/// BYTES DEVICE DEVICE: kills the second rank with an all-reduce in flight, and recovers the plain
/// way. It aborts, starts `run_nccl_peer`, initialises, and reduces again.
void run_nccl_recovery(const arguments& given);
void run_nccl_peer(const arguments& given);

/// BYTES: an all-reduce out of place, under mpirun.
void run_mpi(const arguments& given);

/// BYTES: an all-reduce of two ranks out of place, on Gloo over loopback.
void run_gloo(const arguments& given);

/// BYTES: a message to an actor in another process and back, with `caf::openssl`'s own calls.
void run_round_trip(const arguments& given);

/// BYTES BYTES: so many to another process over a local socket, and so many back.
void run_socket(const arguments& given);

/// BYTES DEVICE FILE: reads the file in pieces of that size, and copies each to new memory.
void run_read(const std::string& path, const arguments& given);
void run_read_to_gpu(const std::string& path, const arguments& given);

/// Those two call this. `copy` gets the size of each piece, and `clear` is not timed.
void serve_reads(const std::string& path, std::span<std::byte> staging,
                 const std::function<void(std::size_t)>& copy, const std::function<void()>& clear);

} // namespace regroup::baseline
