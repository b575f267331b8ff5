// The flight recorder as JSON, and as a trace.

#include <regroup/events.hpp>

#include <nlohmann/json.hpp>

namespace regroup {
namespace {

using json = nlohmann::ordered_json;

json before(time_point now, time_point then) {
  if (then == time_point{})
    return nullptr;
  return std::chrono::duration<double, std::milli>{now - then}.count();
}

double microseconds(time_point when) {
  return std::chrono::duration<double, std::micro>{when.time_since_epoch()}.count();
}

std::string dump(const json& all) {
  return all.dump(-1, ' ', false, json::error_handler_t::replace);
}

json details_of(const request_record& request) {
  auto ranks = json::object();
  for (const auto& [rank, state] : request.ranks)
    ranks[std::to_string(rank)] = name_of(state);
  return {{"serial", request.serial},
          {"tag", request.tag},
          {"operation", request.operation},
          {"team", request.team},
          {"stage", request.stage},
          {"attempts", request.attempts},
          {"epoch", request.epoch},
          {"error", request.error ? json(name_of(request.error.value())) : json()},
          {"ranks", std::move(ranks)}};
}

json details_of(const event& news) {
  return {{"kind", name_of(news.kind)},
          {"rank", news.rank == no_rank ? json() : json(news.rank)},
          {"generation", news.generation},
          {"spare", news.spare},
          {"team", news.team},
          {"epoch", news.epoch},
          {"tag", news.tag},
          {"reason", name_of(news.reason)},
          {"cause", news.cause}};
}

/// Requests overlap without nesting, which only the format's asynchronous slices may do.
void add_slices(json& to, const request_record& request, time_point now) {
  const auto mark = [&](const char* phase, std::string_view name, time_point when) -> json& {
    return to.emplace_back(json{{"ph", phase},
                                {"cat", "request"},
                                {"id", request.serial},
                                {"name", name},
                                {"pid", 1},
                                {"tid", 1},
                                {"ts", microseconds(when)}});
  };
  const auto end = request.answered != time_point{} ? request.answered : now;
  mark("b", request.operation, request.accepted)["args"] = details_of(request);
  auto from = request.accepted;
  const auto phase = [&](const char* name, time_point until) {
    if (until > from && until <= end) {
      mark("b", name, std::exchange(from, until));
      mark("e", name, until);
    }
  };
  phase("waiting", request.started != time_point{} ? request.started : end);
  phase("cut off", request.fenced);
  phase(request.attempts > 1 ? "replayed" : "running", end);
  mark("e", request.operation, end);
}

} // namespace

std::string to_json(const flight_record& record) {
  json all{{"version", 1}, {"requests", json::array()}, {"events", json::array()}};
  for (const auto& each : record.requests) {
    all["requests"]
        .emplace_back(details_of(each))
        .update({{"accepted_ms", before(record.time, each.accepted)},
                 {"started_ms", before(record.time, each.started)},
                 {"fenced_ms", before(record.time, each.fenced)},
                 {"answered_ms", before(record.time, each.answered)}});
  }
  for (const auto& each : record.events)
    all["events"].emplace_back(details_of(each))["ms"] = before(record.time, each.time);
  return dump(all);
}

std::string to_trace(const flight_record& record) {
  auto all = json::array();
  all.push_back(
      {{"ph", "M"}, {"name", "process_name"}, {"pid", 1}, {"args", {{"name", "regroup"}}}});
  for (const auto& each : record.requests)
    add_slices(all, each, record.time);
  for (const auto& each : record.events) {
    all.push_back({{"ph", "i"},
                   {"s", "p"},
                   {"cat", "event"},
                   {"name", name_of(each.kind)},
                   {"pid", 1},
                   {"tid", 1},
                   {"ts", microseconds(each.time)},
                   {"args", details_of(each)}});
  }
  return dump({{"traceEvents", std::move(all)}});
}

} // namespace regroup
