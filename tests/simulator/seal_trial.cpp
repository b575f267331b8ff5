// A buffer with an arena of its own is written, sealed, written again and replaced.

#include "tests/simulator/trial.hpp"

namespace regroup::sim {
namespace {

using namespace runtime;

class seal_trial final : public trial {
public:
  seal_trial(const config& settings, hardware& machine) : trial{settings, machine} {
    world.on_wiped = [this](rank_id rank) {
      if (rank == 0 && !buffers_.empty())
        lose(buffers_.back());
    };
  }

  void play() {
    run(600, true, [this] { send(); });
  }

private:
  struct buffer {
    buffer_id id;
    /// This counts the seals that are open or have succeeded.
    int seals = 0;
    /// A seal that was asked for before the memory was last lost is not counted.
    int losses = 0;
    /// This is what it held when a seal first succeeded.
    words sealed_with{};
  };

  void send() {
    if (buffers_.empty() || shared.one_in(12))
      allocate(0, [this](const reply& made) { take(made); });
    else if (shared.one_in(5))
      seal(buffers_.back());
    else
      write(buffers_.back());
  }

  void take(const reply& made) {
    if (made.error)
      return;
    const auto arena = place_of(made.buffer).arena;
    expect(!world.sealed.contains(arena), "an arena that was sealed is not used again");
    if (!buffers_.empty()) {
      expect(place_of(buffers_.back().id).arena != arena, "a named buffer has an arena of its own");
      replaced_.push_back(buffers_.back().id);
    }
    buffers_.push_back({made.buffer});
  }

  void lose(buffer& gone) {
    shared.marks["a sealed buffer lost"] += gone.sealed_with.empty() ? 0U : 1U;
    gone = {gone.id, 0, gone.losses + 1};
  }

  void seal(buffer& wanted) {
    ++wanted.seals;
    const auto how = open([this, &wanted, losses = wanted.losses](const reply& outcome) {
      if (losses != wanted.losses || &wanted != &buffers_.back())
        return;
      if (outcome.error) {
        --wanted.seals;
        ++shared.marks["a seal that failed"];
        return;
      }
      const auto arena = place_of(wanted.id).arena;
      expect(arena == 0 || world.sealed.contains(arena), "workers are told of a seal");
      if (wanted.sealed_with.empty())
        wanted.sealed_with = contents(wanted);
    });
    world.input([&](auto& core) { core.seal(how, wanted.id); });
  }

  void write(const buffer& to) {
    const bool sealed = to.seals != 0;
    const auto how = open([this, sealed](const reply& outcome) {
      const bool refused = outcome.error && outcome.error->code == errc::invalid_argument;
      expect(refused ? sealed : !sealed || !outcome.took_effect(), "a seal alone refuses writes");
      shared.marks["a write refused for a seal"] += refused ? 1U : 0U;
    });
    const auto data = std::make_shared<words>(size, static_cast<word>(shared.random()));
    auto* bytes = reinterpret_cast<std::byte*>(data->data());
    const auto fill = [&](program_writer& steps) {
      return steps.add(built_in_call{opcode::fill, {}, to.id, {dtype::u32, data->front()}});
    };
    auto from = to.id;
    auto into = to.id;
    from.count = into.count = into.offset = 1;
    world.input([&](auto& core) {
      switch (chaos::below(shared.random, sealed ? 4 : 3)) {
      case 0: core.upload(how, to.id, dtype::u32, {data, bytes, bytes, size * sizeof(word)}); break;
      case 1: core.compute(how, {"fill", {}, false, {}, fill}); break;
      case 2: core.copy(how, from, into); break;
      default: core.lease(how, to.id, access::write);
      }
    });
  }

  words contents(const buffer& of) {
    words found;
    while (found.size() < size)
      found.push_back(shared.at(place_of(of.id), found.size(), world.incarnation_of(0)));
    return found;
  }

  bool serve() override {
    if (!buffers_.empty() && !buffers_.back().sealed_with.empty())
      expect(contents(buffers_.back()) == buffers_.back().sealed_with, "what is sealed stays");
    for (const auto& old : std::exchange(replaced_, {}))
      world.input([&](auto& core) { core.release(old.allocation); });
    return false;
  }

  /// Only the last is in use.
  std::deque<buffer> buffers_;
  std::vector<buffer_id> replaced_;
};

} // namespace

void try_seals(const config& settings, hardware& shared) {
  seal_trial{settings, shared}.play();
}

} // namespace regroup::sim
