#include "runtime/worker/direct_engine.hpp"

namespace regroup::runtime {
namespace {

class direct_engine final : public engine {
public:
  explicit direct_engine(backend& device) : device_{device} {}

  void connect(const runtime::connect& what) override { fresh_.push_back(what.comm); }

  void rendezvous(comm_id /*comm*/, byte_view /*data*/) override {}

  void run(std::span<const task> /*tasks*/) override {
    throw std::logic_error{"the direct engine was sent steps"};
  }

  void disconnect(comm_id comm) override { device_.abandon(comm); }

  activity poll(reporter& out) override {
    for (const auto comm : fresh_)
      out.send(connected{comm});
    fresh_.clear();
    return activity::idle;
  }

private:
  backend& device_;
  std::vector<comm_id> fresh_;
};

} // namespace

std::unique_ptr<engine> make_direct_engine(backend& device) {
  return std::make_unique<direct_engine>(device);
}

} // namespace regroup::runtime
