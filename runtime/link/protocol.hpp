#pragma once

// What a world and its workers say to each other. Every message is plain bytes with no pointer in
// it, and some are followed by a tail of further bytes.

#include "kernels/segment.hpp"

#include <regroup/dtype.hpp>
#include <regroup/events.hpp>
#include <regroup/ids.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>

namespace regroup::runtime {

using arena_id = std::uint32_t;
using module_id = std::uint64_t;
using byte_view = std::span<const std::byte>;

/// A set of ranks with a communicator of its own.
using team_id = std::uint32_t;
inline constexpr team_id whole_world = 0;

/// CUDA maps memory in units of this size.
inline constexpr std::uint64_t arena_unit = std::uint64_t{2} << 20U;

/// `host` memory is mapped in the service too, and pinned in a worker that has a GPU.
enum class memory_kind : std::uint8_t { device, host };

/// An address that means the same to every worker. Arena 0 is nowhere.
struct place {
  arena_id arena = 0;
  std::uint64_t offset = 0;

  friend auto operator<=>(const place&, const place&) = default;
};

/// The service's own memory, which workers that are its threads can reach. The offset is the
/// address.
inline constexpr arena_id borrowed_arena = ~arena_id{0};

constexpr place operator+(place base, std::uint64_t bytes) {
  return {base.arena, base.offset + bytes};
}

/// Only entries below this have a gate.
inline constexpr std::uint32_t gate_count = std::uint32_t{1} << 17U;

/// Names one rank's share of one attempt at one request.
struct ticket {
  std::uint32_t entry = 0;
  std::uint32_t member = 0;
  std::uint64_t attempt = 0;
};

/// Names one worker. A standby worker has no generation yet, and a number from `first_standby` on
/// takes its place.
struct worker_id {
  rank_id rank = no_rank;
  generation_id generation = 0;

  friend auto operator<=>(const worker_id&, const worker_id&) = default;
};

inline constexpr generation_id first_standby = generation_id{1} << 63U;

constexpr bool is_standby(worker_id worker) {
  return worker.generation >= first_standby;
}

/// Names a communicator. A team uses no number twice, and 0 is none.
struct comm_id {
  team_id team = whole_world;
  std::uint64_t number = 0;

  friend auto operator<=>(const comm_id&, const comm_id&) = default;
};

enum class work_kind : std::uint8_t {
  zero,
  copy,
  upload,
  download,
  await,
  lease,
  /// A kernel, task or built-in operation, which the tail describes.
  instruction,
  // Collectives, in the order of their shapes.
  all_reduce,
  reduce,
  reduce_scatter,
  broadcast,
  all_gather,
  gather,
  scatter,
  all_to_all,
  all_to_all_v,
  send_recv
};

constexpr bool is_collective(work_kind kind) {
  return kind >= work_kind::all_reduce;
}

/// The service's side of an upload or a download. `owner` keeps the bytes alive.
struct payload {
  std::shared_ptr<const void> owner{};
  const std::byte* source = nullptr;
  std::byte* destination = nullptr;
  std::uint64_t bytes = 0;
};

/// What is the same on every rank. Work that is not collective counts in bytes.
struct operation {
  work_kind kind = work_kind::zero;
  dtype type = dtype::u8;
  op reduction = op::sum;
  /// Whether this is a PreMulSum, in which each member's input is first multiplied by its factor.
  bool scaled = false;
  /// These two number members, not ranks. A send_recv goes from `root` to `peer`.
  std::uint16_t root = 0;
  std::uint16_t peer = 0;
  std::uint64_t count = 0;

  friend bool operator==(const operation&, const operation&) = default;
};

/// Queues of instructions in a worker, which run beside each other. The host backend has the first.
enum class queue_id : std::uint8_t { normal, high, loading };
inline constexpr std::size_t queue_count = 3;

/// One transfer, instruction or collective on one rank. The items of a ticket arrive together, and
/// finish as one. Those with a communicator are for the engine. The tail of an all_to_all_v holds
/// its counts.
struct work_item {
  runtime::ticket ticket{};
  comm_id comm{};
  operation what{};
  place input{};
  place output{};
  /// If `factor` is nowhere, `factor_bits` holds the value.
  place factor{};
  std::uint64_t factor_bits = 0;
  std::uint64_t tag = 0;
  queue_id queue = queue_id::normal;
  /// Whether the item waits for the item before it. If one item of a batch does, all do.
  bool in_order = false;
  /// Whether the item writes back what a program has saved.
  bool restores = false;
  bool timed = false;
  bool last = true;
  /// Whether the ticket goes ahead of those in its queue that have not begun.
  bool urgent = false;
  /// Whether the ticket must pass its gate before it begins. Otherwise it fails with `cancelled`.
  bool gated = false;
  /// Whether the worker has its GPU to itself, so that the resident kernel may serve the item.
  bool may_reside = false;
};

/// Starts the engine's items sent since the last one. NCCL must be given the same groups on every
/// rank, so it is the world that says where they end.
struct start_batch {};

/// Work for the backend. The segments of a ticket arrive together, and finish as one. The tail
/// holds places: the sources, the destinations, and any factors. A factor in arena 0 has its bits
/// in the offset.
struct segment {
  runtime::ticket ticket{};
  /// The communicator whose end cuts the segment off, if there is one.
  comm_id comm{};
  kernels::recipe what{};
  std::uint64_t tag = 0;
  memory_kind from = memory_kind::device;
  memory_kind to = memory_kind::device;
  /// Whether the segment writes a collective's in-place outputs, past the commit point.
  bool restores = false;
  bool timed = false;
  bool last = true;
  /// Such segments come before the ticket's others, and are its commit. They run once those have,
  /// if the ticket passes its gate then, and `comm` has no hold on them from there on.
  bool gated = false;
  /// This is as in `work_item`.
  bool may_reside = false;
};

struct create_arena {
  arena_id arena = 0;
  std::uint64_t bytes = 0;
  memory_kind kind = memory_kind::device;
  /// Whether no smaller arena would do for the request, which has this tag.
  bool least = false;
  std::uint64_t tag = 0;
  /// The pool sets this, as in `map_arena`.
  std::uint64_t address = 0;
};

/// Each rank's own device arenas lie in this range in all its worker processes. Neither the system
/// nor a sanitizer puts anything there.
inline constexpr std::uint64_t first_arena_address = std::uint64_t{1} << 45U;
inline constexpr std::uint64_t arena_address_bytes = std::uint64_t{1} << 40U;

/// This command comes with the arena's descriptor.
struct map_arena {
  arena_id arena = 0;
  std::uint64_t bytes = 0;
  memory_kind kind = memory_kind::device;
  /// Whether the arena is another rank's, so that the worker can do without it until a collective
  /// needs it.
  bool lent = false;
  bool sealed = false;
  /// Where the arena is to be mapped, or 0 for anywhere.
  std::uint64_t address = 0;
};

/// Makes an arena read-only for good.
struct seal_arena {
  arena_id arena = 0;
};

/// The worker answers `arena_dropped`.
struct drop_arena {
  arena_id arena = 0;
};

struct connect {
  comm_id comm{};
  int member = 0;
  int members = 0;
  /// Whether the team has been connected before.
  bool rebuilds = false;
};

/// Set-up data that the world passes from one member to all the others. The tail is the engine's.
struct rendezvous {
  comm_id comm{};
};

/// Gives up a communicator and all that was sent on it. The worker answers `drained` and `closed`.
struct disconnect {
  comm_id comm{};
};

enum class module_kind : std::uint8_t {
  /// The module is PTX, a cubin or a fatbin.
  image,
  /// The module holds the compiler's flags and then the source, with a zero between any two.
  source,
  /// The module is a task library. Its file is empty until a worker has copied the library into it.
  library,
  /// This machine does not load the module, and it has no file.
  refused,
  /// The module is a Python actor, and its file holds what the actor is made from.
  actor,
  /// The module is a sequence, as `stored_step` lays it out.
  sequence,
};

/// This command comes with the module's file, which the worker loads when it first needs it. The
/// tail is a library's `library_text`, or the reason for a refusal.
struct offer_module {
  module_id module = 0;
  module_kind kind = module_kind::image;
  /// The `file_stamp::identity` that the library must have when it is copied.
  std::uint64_t identity = 0;
  /// Another build of the library may be loaded, with which it must share no variable.
  bool isolated = false;
  /// The actor's buffers hold its state already, so its first workers load it as spares do.
  bool restored = false;
  /// These two say where the worker's rank stands among an actor's.
  std::uint16_t member = 0;
  std::uint16_t members = 0;
};

/// What an actor keeps in one of its buffers. A call writes the roles below its `actor_writes`.
enum class actor_role : std::uint8_t { record, state, weights };

/// As a report, this asks for a new buffer of an actor's, and the tail is its name. As a command,
/// it has the same tail, and comes with the descriptor of the buffer's own arena.
struct actor_buffer {
  module_id module = 0;
  std::uint64_t count = 0;
  /// These two are the numbers of a `dtype` and an `actor_role`.
  std::uint32_t type = 0;
  std::uint32_t role = 0;
};

/// The buffer that the actor has asked for cannot be had, and the tail says why.
struct actor_buffer_refused {
  module_id module = 0;
  /// The error, as the number of an `errc`.
  std::uint32_t code = 0;
};

/// This command comes with an empty file, in which the workers of one process group meet.
struct join_group {
  std::uint64_t group = 0;
};

using command = std::variant<work_item, start_batch, segment, create_arena, map_arena, drop_arena,
                             connect, rendezvous, disconnect, offer_module, seal_arena,
                             actor_buffer, actor_buffer_refused, join_group>;

/// All of the ticket is done, and its writes are in memory. A ticket with attempt 0 is the
/// pool's own, and its entry is a module.
struct finished {
  runtime::ticket ticket{};
  /// The time that the device took, if the ticket was timed.
  duration time{};
  /// How many of the ticket's steps have run in CUDA graphs.
  std::uint32_t graph_steps = 0;
  /// This flag is not 0 if the resident kernel has served the ticket.
  std::uint32_t resided = 0;
};

/// The tail is part of what the ticket's tasks have returned. It comes before `finished`.
struct returned {
  runtime::ticket ticket{};
};

/// An instruction has failed, and those after it have not run. The tail says why. With no
/// communicator the ticket is over. With one, nothing more finishes on that. For segments that lack
/// an arena, `finished` follows once those before them have run.
struct instruction_failed {
  runtime::ticket ticket{};
  /// The error, as the number of an `errc`.
  std::uint32_t code = 0;
  /// This flag is not 0 if that instruction may have written.
  std::uint32_t began = 0;
  /// If this flag is not 0, the ticket is not over, and only the worker's end will end it.
  std::uint32_t stuck = 0;
};

/// This report comes with the arena's descriptor.
struct arena_created {
  arena_id arena = 0;
};

/// An arena could not be made or mapped, and the tail says why. For an arena that was lent, this
/// asks for the descriptor again.
struct arena_refused {
  arena_id arena = 0;
  /// This flag is not 0 if an arena of that size could not be had on an empty device either.
  std::uint32_t for_good = 0;
};

struct arena_dropped {
  arena_id arena = 0;
};

struct connected {
  comm_id comm{};
};

/// What a communicator has failed for a lack of.
enum class shortage : std::uint8_t { none, system_limit, device_memory };

/// A communicator has failed, and the tail says why. Nothing more finishes on it.
struct comm_failed {
  comm_id comm{};
  shortage lacks = shortage::none;
};

/// Nothing that was sent on this communicator can touch memory any more.
struct drained {
  comm_id comm{};
};

/// The engine has let go of all that this communicator held.
struct closed {
  comm_id comm{};
};

/// Reports hold only integers, so that any bytes are a valid value.
using report =
    std::variant<finished, arena_created, arena_refused, arena_dropped, connected, rendezvous,
                 comm_failed, drained, closed, returned, instruction_failed, actor_buffer>;

inline byte_view bytes_of(std::string_view text) {
  return std::as_bytes(std::span{text});
}

inline std::string_view text_of(byte_view bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Who is to blame for a worker's end. Only with `worker` does it count against the rank's restart
/// budget. With `request` the worker has faulted or got stuck while it held users' code.
enum class blame : std::uint8_t { worker, request, nobody };

/// Why a worker ends.
struct exit_cause {
  std::string cause;
  fault_reason reason = fault_reason::died;
  blame whom = blame::worker;
  /// Whether a signal ended the worker.
  bool signalled = false;
  /// The attempt, and the step of its sequence, whose task the worker was running. Both are 0 if
  /// there was none.
  std::uint64_t attempt = 0;
  std::int32_t step = 0;
};

} // namespace regroup::runtime
