#pragma once

#include "tests/support/test_world.hpp"
#include "tools/check/compute_trial.hpp"

namespace regroup::test {

using words = std::vector<std::uint32_t>;

/// A world with the command's kernels and tasks, and the tests' own.
class compute_world : public test_world {
public:
  using test_world::test_world;

  /// On one rank, with random words.
  any_buffer make(rank_id rank, std::size_t count = 1000) {
    auto buffer = front().call(allocate{rank, dtype::u32, count});
    front().call(upload{buffer, random_data(dtype::u32, count, random())});
    return buffer;
  }

  words words_of(const any_buffer& buffer) const { return read(buffer).to_vector<std::uint32_t>(); }

  /// A task of the tests' library.
  task named(const char* name, rank_id rank = 0, std::vector<argument> arguments = {},
             options how = {}) const {
    return {library[name], rank, std::move(arguments), std::move(how)};
  }

  std::function<result<done>()> start(const sequence::step& step, const options& how = {}) const {
    return submit_step(front(), step, how);
  }

  code::own_code own{front(), program_path("regroup-tasks.so")};
  task_library library = front().call(load_library{program_path("regroup-test-tasks.so")});
};

/// What the command's `mix` makes of them.
inline words mixed(words all, std::uint32_t key) {
  for (auto& each : all)
    each = each + each + each + key;
  return all;
}

inline run_sequence all_of(std::vector<sequence::step> steps, options how = {}) {
  return {sequence{std::move(steps)}, {}, {}, std::move(how)};
}

} // namespace regroup::test
