#include "runtime/worker/direct_engine.hpp"

namespace regroup::runtime {
namespace {

/// The backend runs this engine's segments, so it only reports its communicators as connected and
/// closed.
class direct_engine final : public engine {
public:
  explicit direct_engine(backend& device) : device_{device} {}

  void connect(const runtime::connect& what) override {
    reports_.emplace_back(connected{what.comm});
  }

  void rendezvous(comm_id /*comm*/, byte_view /*data*/) override {}

  void run(std::span<const bound_item> /*items*/) override {
    throw std::logic_error{"the direct engine was sent items"};
  }

  void disconnect(comm_id comm) override {
    device_.abandon(comm);
    reports_.emplace_back(closed{comm});
  }

  activity poll(reporter& out) override {
    for (const auto& what : reports_)
      out.send(what);
    reports_.clear();
    return activity::idle;
  }

private:
  backend& device_;
  std::vector<report> reports_;
};

} // namespace

std::unique_ptr<engine> make_direct_engine(backend& device) {
  return std::make_unique<direct_engine>(device);
}

} // namespace regroup::runtime
