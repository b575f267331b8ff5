#include "runtime/pool/remote/relay.hpp"

#include "runtime/base/limits.hpp"
#include "runtime/base/names.hpp"

#include <fmt/core.h>

namespace regroup::remote {
namespace {

namespace fs = std::filesystem;
using runtime::link_corrupt;

/// The file that `path` names in one of the folders or below it, by whatever links. A relative one
/// is looked for in each.
std::optional<fs::path> find_library(const library_folders& folders, const fs::path& path) {
  for (const auto& base : folders) {
    std::error_code missing;
    auto file = fs::canonical(base / path, missing);
    const auto holds_it = [&](const fs::path& folder) {
      return std::ranges::mismatch(folder, file).in1 == folder.end();
    };
    if (!missing && std::ranges::any_of(folders, holds_it))
      return file;
  }
  return std::nullopt;
}

} // namespace

relay::relay(rank_id first, int ranks, const config& settings, library_folders libraries,
             batch_writer& out)
    : first_{static_cast<std::size_t>(first)}, ranks_(static_cast<std::size_t>(ranks)),
      libraries_{std::move(libraries)}, out_{out}, workers_{first, ranks, settings} {
  workers_.report_to(*this);
}

bool relay::is_current(worker_id worker) {
  at(worker.rank);
  return worker.generation != 0 && worker.generation == workers_.generation_of(worker.rank);
}

void relay::take(const pass_command& given) {
  if (!fits_command(given.tail))
    throw link_corrupt{"a command is longer than any that a worker takes"};
  // An arena is the machine's, whichever worker the world has in mind.
  if (is_current(given.to) || std::holds_alternative<runtime::drop_arena>(given.what))
    workers_.send(given.to.rank, given.what, given.tail);
}

void relay::take(const pass_piece& given, const std::shared_ptr<const std::string>& batch) {
  if (!is_current(given.to))
    return;
  auto& rank = at(given.to.rank);
  const bool up = given.what.what.kind == runtime::work_kind::upload;
  runtime::payload data{batch, given.uploaded.data(), nullptr, given.what.what.count};
  rank.held_bytes += data.bytes;
  if (data.bytes == 0 || data.bytes > piece_bytes || rank.held_bytes > 2 * transfer_credit ||
      given.uploaded.size() != (up ? data.bytes : 0))
    throw link_corrupt{"a piece has the wrong size, or no credit"};
  if (!up) {
    const auto room = std::make_shared<std::vector<std::byte>>(data.bytes);
    data = {room, nullptr, room->data(), room->size()};
  }
  (up ? rank.uploads : rank.downloads).push_back({given.what.ticket.attempt, data});
  workers_.transfer(given.to.rank, given.what, data);
}

void relay::take(const kill_worker& given) {
  if (is_current(given.to))
    workers_.kill(given.to.rank, given.why);
}

void relay::take(const entrust_worker& given) {
  if (is_current(given.to))
    workers_.entrust(given.to.rank, given.user_code);
}

void relay::take(const module_part& given) {
  using enum runtime::module_kind;
  module_so_far_ += runtime::text_of(given.bytes);
  if (module_so_far_.size() > runtime::largest_module)
    throw link_corrupt{"a module is larger than any may be"};
  if (!given.last)
    return;
  if (!modules_.insert(given.module).second || modules_.size() > runtime::most_modules)
    throw link_corrupt{"a module has come twice, or is one too many"};
  const auto contents = std::exchange(module_so_far_, {});
  try {
    if (given.kind == image || given.kind == source)
      workers_.add_module(given.module, given.kind, contents);
    else
      add_library(given, contents);
  } catch (const std::system_error& error) {
    workers_.add_module(given.module, refused, runtime::explain(error));
  }
}

/// A refusal is the worker's answer to the load, and so reaches the request like any other error.
void relay::add_library(const module_part& given, const std::string& path) {
  const auto file = find_library(libraries_, path);
  const auto stamp = file ? runtime::stamp_of(*file) : std::nullopt;
  if (file && stamp && (given.stamp == 0 || given.stamp == stamp->contents)) {
    workers_.add_module(given.module, runtime::module_kind::library, file->string());
    out_.add(node_record{library_found{given.module, stamp->contents}});
    return;
  }
  std::string folders;
  for (const auto& each : libraries_)
    folders += (folders.empty() ? "" : ", ") + runtime::quote(each.string());
  workers_.add_module(
      given.module, runtime::module_kind::refused,
      stamp ? fmt::format("{} has changed on the node since it was loaded", runtime::quote(path))
            : fmt::format("{} is no file in the folders that the node lists with --libraries: {}",
                          runtime::quote(path), folders.empty() ? "none" : folders));
}

void relay::take(const module_warmed& given) {
  workers_.warm_module(given.module);
  ++warmed_;
}

void relay::take(const module_dropped& given) {
  if (modules_.erase(given.module) != 0)
    workers_.drop_module(given.module);
}

void relay::send_gauges() {
  for (auto id = static_cast<rank_id>(first_); auto& rank : ranks_) {
    const gauges now{id, workers_.device_memory(id), workers_.last_taken(id)};
    if (std::exchange(rank.told, now) != now)
      out_.add(node_record{now});
    ++id;
  }
}

void relay::send_spare_counts() {
  for (auto id = static_cast<rank_id>(first_); auto& rank : ranks_) {
    const spare_count now{id, workers_.spares(id), warmed_};
    if (std::exchange(rank.spares_told, now) != now)
      out_.add(node_record{now});
    ++id;
  }
}

void relay::node_lost(std::span<const rank_id> ranks, const std::string& cause) {
  out_.add(node_record{memory_lost{{ranks.begin(), ranks.end()}, cause}});
}

void relay::worker_ready(rank_id rank, generation_id generation) {
  out_.add(node_record{remote::worker_ready{{rank, generation}}});
}

void relay::worker_lost(rank_id rank, generation_id generation, fault_reason reason) {
  at(rank) = {};
  out_.add(node_record{remote::worker_lost{{rank, generation}, reason}});
}

void relay::worker_exited(rank_id rank, generation_id generation, const runtime::exit_cause& end) {
  out_.add(node_record{remote::worker_exited{{rank, generation}, end}});
}

void relay::receive(rank_id rank, generation_id generation, const runtime::report& what,
                    runtime::byte_view tail) {
  const auto* done = std::get_if<runtime::finished>(&what);
  auto& state = at(rank);
  runtime::payload moved;
  for (auto* way : {&state.uploads, &state.downloads}) {
    if (done == nullptr || way->empty() || way->front().attempt != done->ticket.attempt)
      continue;
    moved = std::move(way->front().data);
    way->pop_front();
    state.held_bytes -= moved.bytes;
    tail = {moved.destination, moved.destination != nullptr ? moved.bytes : 0};
  }
  out_.add(node_record{pass_report{{rank, generation}, what, tail}});
}

} // namespace regroup::remote
