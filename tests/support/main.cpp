// Runs the tests, and ends with one line that counts skipped tests apart from passed ones.

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using listener_base = Catch::EventListenerBase;
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
using listener_base = Catch::TestEventListenerBase;
#endif

#include "tests/support/catch.hpp"
#include "tests/support/system.hpp"

#include <iostream>
#include <utility>

namespace {

struct totals {
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  std::string skip_reason;
};

totals& counted() {
  static totals so_far;
  return so_far;
}

class counter final : public listener_base {
public:
  using listener_base::listener_base;

  void testCaseStarting(const Catch::TestCaseInfo& test) override { name_ = test.name; }

  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    const auto reason = std::exchange(counted().skip_reason, {});
    if (!stats.totals.assertions.allOk()) {
      ++counted().failed;
    } else if (!reason.empty()) {
      ++counted().skipped;
      std::cout << "skipped: " << name_ << " (" << reason << ")\n";
    } else {
      ++counted().passed;
    }
  }

private:
  std::string name_;
};

} // namespace

CATCH_REGISTER_LISTENER(counter)

void regroup::test::skip(const std::string& reason) {
  counted().skip_reason = reason;
}

bool regroup::test::mentions(const std::string& text, std::string_view part) {
  const bool found = text.find(part) != std::string::npos;
  if (!found)
    UNSCOPED_INFO("\"" << part << "\" is not in: " << text);
  return found;
}

// NOLINTNEXTLINE(bugprone-exception-escape): an exception that Catch2 lets out should abort
int main(int argc, char** argv) {
  // NCCL would listen on the machine's network where ranks have GPUs of their own.
  const regroup::test::scoped_variable loopback{"NCCL_SOCKET_IFNAME", "=lo"};
  const int failures = Catch::Session{}.run(argc, argv);
  if (const auto& all = counted(); all.passed + all.failed + all.skipped != 0)
    std::cout << all.passed << " passed, " << all.failed << " failed, " << all.skipped
              << " skipped\n";
  return failures == 0 ? 0 : 1;
}
