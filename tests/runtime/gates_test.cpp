// The race for a commit point, between the service, the worker and its resident kernel.

#include "runtime/worker/commit_keeper.hpp"
#include "tests/support/catch.hpp"

#include <memory>

namespace regroup::runtime {
namespace {

/// Owns a gate, and the commit of one ticket behind it.
struct gated_commit {
  gated_commit() { keeper.keep({.ticket = which, .comm = comm, .gated = true}, {}); }

  /// Does what the kernel does, and returns whether that goes on to copy.
  bool reach() const {
    auto& own = *reinterpret_cast<kernels::gate*>(&shared->bytes()[gates::offset_of(which)]);
    own.reached = gates::closing(which);
    return own.state < gates::closing(which);
  }

  ticket which{5, 0, 7};
  comm_id comm{.number = 1};
  std::unique_ptr<gates> shared = std::make_unique<gates>();
  commit_keeper keeper{*shared};
};

TEST_CASE("a gate that is closed first stops the kernel and the worker", "[gates]") {
  gated_commit own;
  CHECK(own.shared->close(own.which));
  CHECK_FALSE(own.reach());
  CHECK_FALSE(own.keeper.commits(own.which));
  CHECK(own.shared->close(own.which));

  own.which.attempt += 1;
  CHECK(own.shared->is_open(own.which));
  CHECK_FALSE(own.shared->reached(own.which));
}

TEST_CASE("the worker copies unless the kernel has", "[gates]") {
  gated_commit own;
  const bool resides = GENERATE(true, false);
  CHECK((resides && own.reach()) == resides);
  CHECK(own.keeper.commits(own.which) == !resides);
  CHECK_FALSE(own.shared->close(own.which));
}

TEST_CASE("a commit that the service has seen the kernel reach outlives its communicator",
          "[gates]") {
  gated_commit own;
  own.reach();
  CHECK_FALSE(own.shared->close(own.which));
  own.keeper.drop(own.comm);
  // The kernel may have read the gate only after it was closed.
  CHECK(own.keeper.commits(own.which));
  CHECK(own.keeper.take_due().size() == 1);
}

} // namespace
} // namespace regroup::runtime
