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

worker_id relay::checked(worker_id worker) {
  at(worker.rank);
  return worker;
}

void relay::take(const pass_command& given) {
  if (!fits_command(given.tail))
    throw link_corrupt{"a command is longer than any that a worker takes"};
  const auto to = checked(given.to);
  const bool current = to.generation != 0 && to.generation == workers_.generation_of(to.rank);
  // An arena is the machine's, whichever worker the world has in mind. But the world may not know
  // yet that a worker has retired, and counts on it for all that it has sent.
  if (current || std::holds_alternative<runtime::drop_arena>(given.what) ||
      std::holds_alternative<runtime::seal_arena>(given.what))
    workers_.send(to.rank, given.what, given.tail);
  else if (!std::holds_alternative<runtime::create_arena>(given.what) &&
           !std::holds_alternative<runtime::map_arena>(given.what))
    workers_.send_to(to, given.what, given.tail);
}

void relay::take(const pass_piece& given, const std::shared_ptr<const std::string>& batch) {
  const auto known = at(given.to.rank).pieces.find(given.to.generation);
  if (known == at(given.to.rank).pieces.end())
    return;
  auto& open = known->second;
  const bool up = given.what.what.kind == runtime::work_kind::upload;
  runtime::payload data{batch, given.uploaded.data(), nullptr, given.what.what.count};
  open.held_bytes += data.bytes;
  if (data.bytes == 0 || data.bytes > piece_bytes || open.held_bytes > 2 * transfer_credit ||
      given.uploaded.size() != (up ? data.bytes : 0))
    throw link_corrupt{"a piece has the wrong size, or no credit"};
  if (!up) {
    const auto room = std::make_shared<std::vector<std::byte>>(data.bytes);
    data = {room, nullptr, room->data(), room->size()};
  }
  (up ? open.uploads : open.downloads).push_back({given.what.ticket.attempt, data});
  workers_.transfer_to(given.to, given.what, data);
}

void relay::take(const kill_worker& given) {
  workers_.kill(checked(given.to), given.why);
}

void relay::take(const promote_worker& given) {
  workers_.promote(checked(given.to));
}

void relay::take(const entrust_worker& given) {
  workers_.entrust(checked(given.to), given.user_code);
}

void relay::take(const module_part& given) {
  using enum runtime::module_kind;
  module_so_far_ += runtime::text_of(given.bytes);
  if (module_so_far_.size() > runtime::largest_module)
    throw link_corrupt{"a module is larger than any may be"};
  if (!given.last)
    return;
  if (!modules_.insert(given.module).second ||
      modules_.size() > runtime::most_modules + runtime::most_stored_sequences)
    throw link_corrupt{"a module has come twice, or is one too many"};
  const auto contents = std::exchange(module_so_far_, {});
  try {
    if (given.kind == image || given.kind == source || given.kind == sequence)
      workers_.add_module(given.module, given.kind, contents);
    else
      add_library(given, contents);
  } catch (const std::system_error& error) {
    workers_.add_module(given.module, refused, runtime::explain(error));
  }
}

/// A refusal is the worker's answer to the load, and so reaches the request like any other error.
void relay::add_library(const module_part& given, const std::string& contents) {
  runtime::library_text text{contents};
  const auto path = text.path;
  const auto file = find_library(libraries_, path);
  const auto stamp = file ? runtime::stamp_of(*file) : std::nullopt;
  if (file && stamp && (given.stamp == 0 || given.stamp == stamp->contents)) {
    text.path = file->string();
    workers_.add_module(given.module, runtime::module_kind::library, text.joined());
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
    const gauges now{id, workers_.device_memory(id),
                     workers_.last_taken({id, workers_.generation_of(id)})};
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

void relay::worker_ready(rank_id rank, generation_id generation, generation_id standby) {
  at(rank).pieces.try_emplace(generation);
  out_.add(node_record{remote::worker_ready{{rank, generation}, standby}});
}

void relay::standby_ready(worker_id standby) {
  out_.add(node_record{remote::standby_ready{standby}});
}

void relay::worker_lost(rank_id rank, generation_id generation, fault_reason reason) {
  at(rank).pieces.erase(generation);
  out_.add(node_record{remote::worker_lost{{rank, generation}, reason}});
}

void relay::worker_exited(rank_id rank, generation_id generation, const runtime::exit_cause& end) {
  out_.add(node_record{remote::worker_exited{{rank, generation}, end}});
}

runtime::payload relay::open_pieces::finish(std::uint64_t attempt) {
  for (auto* way : {&uploads, &downloads}) {
    if (way->empty() || way->front().attempt != attempt)
      continue;
    auto moved = std::move(way->front().data);
    way->pop_front();
    held_bytes -= moved.bytes;
    return moved;
  }
  return {};
}

void relay::receive(rank_id rank, generation_id generation, const runtime::report& what,
                    runtime::byte_view tail) {
  const auto* done = std::get_if<runtime::finished>(&what);
  const auto known = at(rank).pieces.find(generation);
  runtime::payload moved;
  if (done != nullptr && known != at(rank).pieces.end()) {
    moved = known->second.finish(done->ticket.attempt);
    tail = {moved.destination, moved.destination != nullptr ? moved.bytes : 0};
  }
  out_.add(node_record{pass_report{{rank, generation}, what, tail}});
}

} // namespace regroup::remote
