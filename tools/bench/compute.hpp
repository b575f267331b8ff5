#pragma once

// The measurements of users' own work.

#include "tools/bench/turns.hpp"

namespace regroup::bench {

rows empty_launch(const config& settings, const placement& where);
rows graph(const config& settings, const placement& where);
rows token_loop(const config& settings, const placement& where);
rows training_step(const config& settings, const placement& where);
rows decode(const config& settings, const placement& where);

} // namespace regroup::bench
