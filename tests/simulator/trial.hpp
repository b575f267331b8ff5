#pragma once

#include "tests/simulator/cluster.hpp"

namespace regroup::sim {

/// Owns a simulated world of its own, for requests that the model of buffers does not know.
class trial : private runtime::reply_sink {
public:
  trial(const trial&) = delete;
  trial& operator=(const trial&) = delete;

protected:
  struct reply {
    std::optional<failure> error{};
    buffer_id buffer{};
    std::uint32_t attempts = 0;

    bool took_effect() const { return !error || error->effect == effect::committed; }
  };
  using on_reply = std::function<void(const reply&)>;

  /// A buffer has this many words.
  static constexpr std::size_t size = 3;

  trial(const config& settings, hardware& machine);
  ~trial() override = default;

  static void expect(bool holds, std::string_view promise);

  /// Returns the terms of a request. In a storm, some have little time.
  runtime::terms open(on_reply then);
  void allocate(rank_id rank, on_reply then, bool within_call = false, std::size_t count = size);
  runtime::place place_of(const buffer_id& buffer) const;

  /// Calls `send` now and then, with faults or without, and runs until all is answered.
  void run(int steps, bool stormy, const std::function<void()>& send);

  /// Does what the service does between the ledger's inputs. Returns whether there was anything.
  virtual bool serve() = 0;

  hardware& shared;
  cluster world;

private:
  void offer(runtime::caller_id caller, const runtime::lease_offer& what) override;
  void succeed(runtime::caller_id caller, const runtime::success& result) override;
  void fail(runtime::caller_id caller, failure why) override;
  void tell(const event& /*news*/) override {}
  void answer(runtime::caller_id caller, const reply& what);
  void drain();

  std::deque<on_reply> requests_;
};

/// Calls an actor on all ranks, whose calls fail, fault and make buffers.
void try_actor(const config& settings, hardware& shared);

/// Seals buffers between writes, and replaces them.
void try_seals(const config& settings, hardware& shared);

} // namespace regroup::sim
