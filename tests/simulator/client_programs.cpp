// The simulated client's fills, tasks and sequences.

#include "tests/simulator/client.hpp"

namespace regroup::sim {

using namespace runtime;
using chaos::verb;

void client::submit_program(const terms& terms, const manner& how) {
  requests_.back().named_by_steps = how.named_by_steps;
  const auto& a = requests_.back().what;
  std::vector<buffer_id> out;
  out.reserve(a.ranks.size());
  for (std::size_t member = 0; member < a.ranks.size(); ++member)
    out.push_back(id_of(a.output(member).value()));
  const auto mix = [](program_writer& to, const buffer_id& from, const buffer_id& into, word key,
                      task_kind kind) {
    const std::array arguments{argument_call{from}, argument_call{into, access::write},
                               argument_call{.value = std::as_bytes(std::span{&key, 1})}};
    return to.add(routine_call{{.code = opcode::task, .routine = static_cast<std::uint32_t>(kind)},
                               nullptr,
                               into.rank,
                               arguments});
  };
  const auto write = [&](program_writer& to) {
    if (a.what == verb::fill)
      return to.add(built_in_call{opcode::fill, {}, out.front(), {dtype::u32, a.key}});
    std::optional<failure> problem;
    for (std::size_t member = 0; !problem && member < out.size(); ++member)
      problem = mix(to, id_of(a.input(member).value()), out[member], a.key,
                    member + 1 == out.size() ? how.task : task_kind::sound);
    if (problem || a.what == verb::mix)
      return problem;
    problem = to.use_team(how.named_by_steps ? how.team : "");
    problem = problem ? problem : to.add(collective_call{.reduction = a.reduction, .inputs = out});
    problem = problem ? problem : to.use_team("");
    // This changes nothing, and takes the program back to the team of all ranks.
    if (!problem && how.named_by_steps && out.size() > 1) {
      ++shared_.marks["a sequence on two teams"];
      problem = to.add(collective_call{work_kind::send_recv, op::sum, out[0].rank, out[1].rank,
                                       std::span{out}.first(1), std::span{out}.subspan(1, 1)});
    }
    for (const auto& each : out)
      problem = problem ? problem : mix(to, each, each, a.key + 1, task_kind::sound);
    return problem;
  };
  cluster_.input([&](auto& core) {
    core.compute(terms,
                 {"program", how.named_by_steps ? "" : how.team, a.what == verb::step, {}, write});
  });
}

void client::cancel_in_flight() {
  for (auto i = checked_; i < requests_.size(); ++i) {
    if (const auto& each = requests_[i]; each.owed != 0 && each.started && each.what.computes()) {
      cluster_.input([&](auto& core) { core.cancel(i + 1); });
      return;
    }
  }
}

/// A frozen worker looks like one whose task overruns, so only then may a sound task be blamed.
void client::check_blame(const request& sent, const failure& why) const {
  const auto& a = sent.what;
  const bool overran = why.cause.find("run_limit") != std::string::npos;
  require(why.code != errc::faulted || sent.task == task_kind::faults || overran, a,
          "only a task that has faulted is blamed");
  require(why.code != errc::task_failed || sent.task == task_kind::fails, a,
          "only a task that has returned an error is said to");
  if (!a.users_code() || why.effect != effect::outputs_lost)
    return;
  require(why.lost.size() == a.ranks.size() || a.may_shrink, a, "each output is listed as lost");
  for (const auto& lost : why.lost)
    require(lost.offset == a.offset && lost.count == a.block, a, "what is lost is the output");
  ++shared_.marks["lost ranges listed"];
}

} // namespace regroup::sim
