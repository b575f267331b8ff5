// A task library that is made of plain functions.

#include <regroup/task.hpp>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace {

/// `set_up` is given a folder.
struct state {
  explicit state(const regroup_call& call)
      : folder{std::string{static_cast<const char*>(call.arguments), call.argument_bytes}} {}

  std::filesystem::path folder;
};

struct pair {
  std::uint8_t small;
  double large;
};

double weigh(std::uint8_t first, std::span<const float> in, int second, std::span<std::byte> out,
             pair third) {
  return first + (10.0 * second) + (100.0 * third.small) + third.large +
         static_cast<double>(in.size() * out.size());
}

/// Notes its number in the file `begun`, and waits for as long as a file `closed` exists.
void await(state& own, int number) {
  std::ofstream{own.folder / "begun", std::ios::app} << number;
  while (std::filesystem::exists(own.folder / "closed"))
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
}

/// It claims that it can be captured, though it returns something.
int count_calls() {
  static int calls = 0;
  return ++calls;
}

} // namespace

REGROUP_TASKS(state, regroup::task_of<weigh>("weigh"), regroup::task_of<await>("wait"),
              regroup::task_of<count_calls>("count_calls", regroup::capture::allowed))
