#pragma once

// Which of a machine's GPUs a world uses, and what follows from how they are set up.

#include <regroup/config.hpp>
#include <regroup/failure.hpp>
#include <regroup/machine.hpp>

#include <optional>
#include <span>
#include <variant>

namespace regroup::runtime {

/// The hexadecimal digits of a UUID or of its beginning, however it is spelled. Empty if it is
/// none.
std::string digits_of_uuid(std::string_view text);

/// The numbers of the GPUs that `settings` deals out to this machine's ranks. With `alone`, each
/// UUID that it names must be here.
std::variant<std::vector<int>, failure> usable_gpus(const config& settings,
                                                    const machine_info& found, bool alone);

/// Fills in the rest of a placement whose `gpus` and `engine` are settled, or says why those cannot
/// be used so. `found` has each machine.
std::optional<failure> suit_gpus(const config& settings, std::span<const machine_info> found,
                                 placement& where);

} // namespace regroup::runtime
