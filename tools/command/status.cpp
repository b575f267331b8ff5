// regroup status: what a served world holds, and who uses it.

#include "tools/command/running_world.hpp"

#include <nlohmann/json.hpp>

#include <unistd.h>

#include <thread>

namespace regroup::cli {
namespace {

json ranks_of(const world_status& now) {
  auto ranks = json::array();
  for (std::size_t i = 0; i < now.devices.size(); ++i) {
    const auto& device = now.devices[i];
    const auto& memory = now.memory.at(i);
    ranks.push_back({{"rank", device.rank},
                     {"state", name_of(device.state)},
                     {"pid", device.pid},
                     {"spares", device.spares},
                     {"restarts", device.restarts},
                     {"used_bytes", memory.used_bytes},
                     {"reserved_bytes", memory.reserved_bytes},
                     {"free_bytes", memory.device_free_bytes},
                     {"busy_percent", std::lround(100 * now.load.at(i).utilization)}});
  }
  return ranks;
}

json survey(const basic_client& world) {
  const auto counted = world.call(metrics{});
  const auto& now = counted.status;
  json report{{"name", counted.name},
              {"state", name_of(now.state)},
              {"backend", name_of(now.placement.backend)},
              {"engine", name_of(now.placement.engine)},
              {"open_requests", now.open_requests},
              {"ranks", ranks_of(now)}};
  if (now.problem)
    report["problem"] = to_string(*now.problem);
  report["buffers"] = report["clients"] = report["faults"] = json::array();
  const auto named = world.submit(list_buffers{}).get(); // a world that has failed has none
  for (const auto& each : named ? named->buffers : std::vector<named_buffer>{})
    report["buffers"].push_back(
        {{"name", each.name},
         {"rank", each.buffer.rank()},
         {"type", each.file_type.empty() ? name_of(each.buffer.type()) : each.file_type},
         {"shape", each.shape},
         {"bytes", each.buffer.bytes()},
         {"sealed", each.sealed}});
  for (const auto& each : now.clients)
    report["clients"].push_back({{"client", each.id},
                                 {"address", each.address},
                                 {"pid", each.pid},
                                 {"connected", each.connected},
                                 {"open_requests", each.open_requests},
                                 {"buffers", each.buffers},
                                 {"leases", each.leases}});
  const auto flight = world.call(dump_flight{});
  for (const auto& each : flight.events | std::views::reverse) {
    if (each.kind == event_kind::fault)
      report["faults"].push_back(
          {{"seconds_ago",
            std::chrono::floor<std::chrono::seconds>(flight.time - each.time).count()},
           {"rank", each.rank},
           {"spare", each.spare},
           {"reason", name_of(each.reason)},
           {"cause", each.cause}});
  }
  return report;
}

std::string cell_of(const std::string& column, const json& field) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  if (field.is_string()) {
    const auto quoted = in_quotes(field.get_ref<const std::string&>().substr(0, 160));
    return quoted.substr(1, quoted.size() - 2);
  }
  if (!column.ends_with("bytes"))
    return field.dump();
  auto size = field.get<double>();
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit)
    size /= 1024;
  return fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, units.at(unit));
}

/// Each row is an object with the same keys.
std::string table_of(std::string_view title, const json& rows, std::size_t most) {
  auto text = fmt::format("\n{}: {}\n", title, rows.size());
  std::vector<std::string> lines(std::min(rows.size(), most) + 1);
  if (rows.empty())
    return text;
  for (const auto& column : rows.front().items()) {
    std::vector cells{column.key().substr(0, column.key().find("_bytes"))};
    while (cells.size() < lines.size())
      cells.push_back(cell_of(column.key(), rows[cells.size() - 1][column.key()]));
    const auto width = std::ranges::max(cells, {}, &std::string::size).size();
    for (std::size_t i = 0; i < lines.size(); ++i)
      lines[i] += fmt::format("  {:<{}}", cells[i], width);
  }
  for (const auto& line : lines)
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return rows.size() > most ? text + "  ... --json has them all\n" : text;
}

std::string describe(const json& report) {
  const auto word = [&](const char* key) { return cell_of(key, report[key]); };
  return fmt::format("world {} is {}, on the {} backend with {}, and has {} open requests\n{}",
                     word("name"), word("state"), word("backend"), word("engine"),
                     word("open_requests"),
                     report.contains("problem") ? word("problem") + '\n' : "") +
         table_of("ranks", report["ranks"], max_ranks) +
         table_of("named buffers", report["buffers"], 16) +
         table_of("clients", report["clients"], 16) +
         table_of("recent faults", report["faults"], 8);
}

} // namespace

bool run_status(const shared_flags& shared, const status_flags& flags, json& report) {
  const connected_world served{flags.address, shared.world.certs};
  for (;; std::this_thread::sleep_for(std::chrono::duration<double>{flags.interval})) {
    const auto now = survey(served.client());
    const bool redraws = flags.watch && ::isatty(STDOUT_FILENO) != 0;
    if (!shared.json)
      fmt::print("{}{}", redraws ? "\x1b[H\x1b[2J" : "", describe(now));
    if (!flags.watch) {
      report.update(now);
      return true;
    }
    print_line(stdout, shared.json ? now.dump(-1, ' ', false, json::error_handler_t::replace) : "");
    if (std::fflush(stdout) != 0)
      return false;
  }
}

} // namespace regroup::cli
