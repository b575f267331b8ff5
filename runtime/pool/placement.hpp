#pragma once

// Derives from a configuration the workers that it asks for.

#include <regroup/failure.hpp>
#include <regroup/machine.hpp>

#include <map>
#include <optional>
#include <span>
#include <variant>

namespace regroup::runtime {

/// Names the first setting that no machine could satisfy.
std::optional<failure> check_config(const config& settings);

/// Does what `check_config` does, and checks that the worker executable is there if it is to run
/// here.
std::optional<failure> check_startable(const config& settings);

/// Whether `place_ranks` needs to know the machine.
bool needs_probe(const config& settings);

std::variant<placement, failure> place_ranks(const config& settings, const machine_info& found);

/// The ranks that `config::nodes[node]` has.
std::vector<rank_id> ranks_on(const config& settings, std::size_t node);

/// `found` has one entry for each node.
std::variant<placement, failure> place_on_nodes(const config& settings,
                                                std::span<const machine_info> found);

/// The types that cannot be reduced where the ranks are, each with the reason.
std::map<dtype, std::string> unsupported_reductions(const placement& where);

} // namespace regroup::runtime
