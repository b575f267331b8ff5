// That the benchmarks run and add up. What they measure is no test's business.

#include "tests/support/command.hpp"
#include "tests/support/test_world.hpp"

#include <cmath>

namespace regroup::test {
namespace {

using nlohmann::json;

bool near(double a, double b) {
  return std::abs(a - b) <= 1e-9 * std::abs(b);
}

TEST_CASE("bench gives the columns of nccl-tests", "[command][bench]") {
  const auto [name, bus_factor, count, in_place] =
      GENERATE(table<const char*, double, int, bool>({{"all_reduce", 1.5, 8192, true},
                                                      {"all_gather", 0.75, 2048, true},
                                                      {"broadcast", 1, 8192, true},
                                                      {"alltoall", 0.75, 2048, false}}));
  const auto run = run_command({"bench", name, "--json", "--ranks", "4", "-b", "1K", "-e", "20k",
                                "-f", "4", "-n", "3", "-w", "0", "-d", "half", "-o", "max"});
  CAPTURE(name, run.err);
  REQUIRE(run.status == 0);
  CHECK(mentions(run.err, "algbw   busbw #wrong"));
  const auto rows = json::parse(run.out).at("rows");
  REQUIRE(rows.size() == 3);
  const auto& last = rows.back();
  CHECK(last.at("size") == 16384);
  CHECK(last.at("count") == count);
  CHECK(last.at("in_place").is_null() != in_place);
  const auto& figures = last.at("out_of_place");
  CHECK(figures.at("wrong") == 0);
  CHECK(near(figures.at("algbw"), 16.384 / figures.at("time_us").get<double>()));
  CHECK(near(figures.at("busbw"), bus_factor * figures.at("algbw").get<double>()));
}

TEST_CASE("bench names a flag that it cannot use", "[command][bench]") {
  const std::vector<std::pair<std::vector<std::string>, const char*>> cases{
      {{"bench", "all_reduse"}, "cannot time \"all_reduse\""},
      {{"bench", "reduce", "-b", "4X"}, "-b is \"4X\""},
      {{"bench", "reduce", "-b", "K"}, "-b is \"K\""},
      {{"bench", "reduce", "-b", "-4X"}, "-b is"},
      {{"bench", "reduce", "-e", "nan"}, "-e is \"nan\""},
      {{"bench", "reduce", "-b", "2M", "-e", "1M"}, "more than -e"},
      {{"bench", "reduce", "-d", "int"}, "-d is \"int\""},
      {{"bench", "reduce", "-o", "xor"}, "-o is \"xor\""},
      {{"bench", "reduce", "-r", "2"}, "there are 2 ranks"},
      {{"bench", "overhead", "--only", "speed"}, "--only names \"speed\""},
      {{"bench", "overhead", "--ranks", "3"}, "sets the ranks"},
  };
  for (const auto& [arguments, cause] : cases) {
    const auto run = run_command(arguments);
    CHECK(run.status == 2);
    CHECK(mentions(run.err, cause));
  }
}

TEST_CASE("bench overhead gives a ratio beside its baseline, or says why not", "[command][bench]") {
  const std::string key =
      GENERATE("transfer", "decode", "host_large", "remote_small", "remote_large", "served_small");
  const auto run = run_command({"bench", "overhead", "--json", "--only", key});
  CAPTURE(key, run.err);
  REQUIRE(run.status == 0);
  const auto report = json::parse(run.out);
  if ((key == "transfer" || key == "decode") && !on_gpu()) {
    CHECK(mentions(report.at("skipped").at(key), "needs the cuda backend"));
    CHECK(report.at("ratios").empty());
  } else if (key == "host_large" && report.at("skipped").contains(key)) {
    skip("it needs Open MPI");
  } else {
    const auto& row = report.at("rows").at(key);
    CHECK(near(report.at("ratios").at(key),
               row.at("regroup").get<double>() / row.at("baseline").get<double>()));
  }
}

} // namespace
} // namespace regroup::test
