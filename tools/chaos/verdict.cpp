#include "tools/chaos/verdict.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

namespace regroup::cli {

json to_json(const chaos::holdings& held) {
  return {{"processes", held.processes},
          {"descriptors", held.descriptors},
          {"threads", held.threads},
          {"resident_mib", std::round(held.resident_mib * 10) / 10}};
}

bool give_verdict(const testing::plan& plan, const std::vector<testing::landing>& landings,
                  const chaos::tally::figures& found, const chaos::holdings& leaked, std::FILE* out,
                  json& report) {
  std::map<std::string_view, std::size_t> landed;
  for (const auto& each : landings)
    ++landed[name_of(each.fault.what)];
  for (const auto& [kind, count] : landed)
    fmt::print(out, "{:<20}{:>6}\n", kind, count);
  for (const auto* kind : {"kills", "stops"}) {
    if (report.contains("clients"))
      fmt::print(out, "client {:<13}{:>6}\n", kind, report["clients"][kind].get<int>());
  }
  if (report.contains("standby"))
    fmt::print(out, "{:<20}{:>6}\n", "takeovers", report["takeovers"].get<int>());
  if (report.contains("nodes_lost"))
    fmt::print(out, "{:<20}{:>6}\n", "nodes lost", report["nodes_lost"].get<int>());
  fmt::print(
      out,
      "Seed {}: {} faults, {} requests, {} replies: {} wrong, {} torn, {} late, {} missing, {} "
      "doubled.\nLeaked: {} processes, {} descriptors, {} threads.\n",
      plan.seed, landings.size(), found.requests, found.replies, found.wrong, found.torn,
      found.late, found.missing, found.doubled, leaked.processes, leaked.descriptors,
      leaked.threads);
  report.update({{"requests", found.requests},
                 {"replies", found.replies},
                 {"wrong", found.wrong},
                 {"torn", found.torn},
                 {"late", found.late},
                 {"missing", found.missing},
                 {"doubled", found.doubled},
                 {"errors", found.errors},
                 {"faults", landed},
                 {"leaked", to_json(leaked)},
                 {"problems", found.problems}});
  report["leaked"].erase("resident_mib");
  if (found.problems.empty() && leaked.processes == 0 && leaked.descriptors == 0 &&
      leaked.threads == 0)
    return true;
  for (const auto& problem : found.problems)
    fmt::print(out, "FAILED: {}\n", problem);
  fmt::print(out,
             "To run it again, save this and give it to --plan, with the same other flags:\n{}",
             testing::to_json(plan));
  report["plan"] = json::parse(testing::to_json(plan));
  return false;
}

} // namespace regroup::cli
