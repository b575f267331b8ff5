// regroup-fuzz-server FRAMES SEED: records what a real client sends, and then sends a server
// mutated copies of that, with handles that are good. It is meant for a build with sanitizers.

#include "tests/served/raw_client.hpp"
#include "tools/code/companion.hpp"
#include "tools/code/scratch_folder.hpp"

#include <regroup/regroup.hpp>

#include <caf/actor_system.hpp>
#include <fmt/core.h>

#include <poll.h>

#include <random>
#include <thread>

namespace regroup::test {
namespace {

using namespace std::chrono_literals;

/// A request's id begins here in its head, and is followed by its device and its chain.
constexpr std::size_t id_at = 1;
/// The first requests of each session fetch the handles that the others use.
constexpr std::size_t opening_requests = 3;

void make_fixtures(const client& world) {
  for (const auto* name : {"the first buffer", "the second buffer"}) {
    for (rank_id rank = 0; rank < 2; ++rank)
      world.call(allocate{rank, dtype::u32, 64, {}, name});
  }
  world.call(load_library{.path = code::companion("regroup-tasks.so"), .name = "the library"});
}

void send_one_of_each(const client& world, const std::string& file) {
  const auto named = world.call(list_buffers{}).buffers;
  const auto mix = world.call(find_library{"the library"})["mix"];
  const auto device = world.call(get_device{1});
  const buffer_list in{named.at(0).buffer, named.at(2).buffer};
  const buffer_list out{named.at(1).buffer, named.at(3).buffer};
  const auto half = in.slice(0, 32);
  const options how{.timeout = 50ms, .chain = chain::create(), .tag = 7};
  const auto broken = chain::create();
  broken.break_with({errc::data_lost, 1, "a cause", effect::outputs_lost, {0, 1}, {in[0].id()}});
  const premul_sum scaled{{scalar{2U}, scalar{in[1].slice(3, 1)}}};
  const value_parameter first{0};
  const auto part =
      slice(slice(buffer_parameter(0, 0, dtype::u32, 64), first, 32), 0, (2 * first) + 1);
  const task mixing{mix, 0, {reads(in[0], {{{0, 8}}}), writes(out), 5U}};
  const sequence steps{{mixing, fill{part, first}, all_reduce{in, op::max, out}, into_reply(part),
                        axpy{3U, in[0], out[0]}}};
  const auto send = [&](auto... requests) { (world.submit(std::move(requests)).get(), ...); };
  send(all_gather{half, out}, all_reduce{in, scaled, out, how}, all_to_all{in, out},
       all_to_all_v{in, out, {{60, 4}, {4, 60}}}, allocate{1, dtype::f16, 6, {}, "new", {2, 3}},
       allocate_host{0, dtype::u8, 9}, await_buffer{in[1], {.chain = broken}}, await_ready{how},
       axpy{3U, in[0], out[0]}, broadcast{out, 1, in[1]}, call_actor{mix, "message"}, cancel{7},
       capabilities{}, cast{in[0], out[0]}, compile_module{"source", {"-flag"}},
       copy{in[0], out[1]}, create_barrier{"barrier", {0}, 5ms}, wait_at_barrier{"barrier", 0},
       destroy_barrier{"barrier"}, create_team{"team", {1, 0}}, destroy_team{"team"},
       download{in[0]}, drop{1, "new"}, drop_code{"code"}, dump_flight{}, fill{out[0], 1U},
       find{1, "the first buffer"}, find_module{"code"}, gather{half, 0, out[0]},
       group{{reduce{half, 0, op::min, out[0].slice(0, 32)}, send_recv{in[0], out[1]}}},
       join{"join", 0, all_reduce{{in[0]}}, how}, launch{{mix}, 0, {2}, {32}, {first, 1.5}},
       lease{out[0], usage::read, how},
       load_actor{.name = "actor", .ranks = {0}, .image = "image", .restored = {named.at(0)}},
       load_module{"image"}, metrics{}, reduce_scatter{in, op::avg, out.slice(8, 32)},
       run_sequence{steps, {in[0]}, {3U}}, run_sequence{steps, {out[0]}, {4U}},
       scale{in[0], 2U, out[0]}, scatter{half, 0, out[0]}, seal{in[0].slice(1, 2)}, status{},
       subscribe{world.world().address()}, mixing, upload{out[1], std::vector<std::uint32_t>(64)},
       save{file, "the ", {"* buffer"}, {{"first*", 0, 2}}},
       load{file, "new ", {"*"}, {{"first*", 0}}, {1, 0}, true, true});
  world.submit(device, revive{1s}).get();
  world.submit(device, watch{device.address()}).get();
}

/// Stands between a client and the server, and returns the client's frames after its hello.
std::vector<raw_frame> record(const runtime::unique_fd& listening, const std::string& socket) {
  const raw_peer near{runtime::unique_fd{::accept(listening.get(), nullptr, nullptr)}};
  const raw_peer far{raw_peer::open(::connect, socket)};
  pollfd watched{far.socket().get(), POLLIN, 0};
  ::poll(&watched, 1, -1);
  runtime::send_descriptor(near.socket(), runtime::receive_descriptor(far.socket()));
  const std::jthread replies{[&] {
    while (const auto next = far.hear())
      near.say(next->bytes());
  }};
  std::vector<raw_frame> frames;
  while (const auto next = near.hear())
    far.say(frames.emplace_back(*next).bytes());
  ::shutdown(far.socket().get(), SHUT_WR);
  return {frames.begin() + 1, frames.end()};
}

class fuzzer {
public:
  fuzzer(std::string socket, std::vector<raw_frame> corpus, std::string file, std::uint64_t seed)
      : socket_{std::move(socket)}, corpus_{std::move(corpus)}, file_{std::move(file)},
        random_{seed} {}

  /// Returns whether the server has taken the frame, and not hung up.
  bool send_mutant() {
    if (!peer_) {
      peer_ = raw_peer::dial(socket_);
      last_id_ = 0;
      peer_.value().say(hello_of().bytes());
      for (const auto& each : std::span{corpus_}.first(opening_requests))
        peer_.value().say(numbered(each).bytes());
      if (!is_answered())
        throw std::runtime_error{"the server has hung up on a client that did nothing wrong"};
    }
    const auto& original = corpus_[below(corpus_.size())];
    auto mutant = original;
    for (auto left = below(4); left != 0; --left)
      mutate(mutant);
    peer_.value().say(numbered(is_safe(mutant, original) ? mutant : original).bytes());
    if (!is_answered())
      peer_.reset();
    return peer_.has_value();
  }

private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  raw_frame numbered(raw_frame request) {
    if (request.head.starts_with('\1') && request.head.size() > id_at + 8)
      request.head.replace(id_at, 8, big_endian(++last_id_));
    return request;
  }

  bool is_answered() {
    peer_.value().say(raw_request(++last_id_, request_number<health>).bytes());
    while (const auto next = peer_.value().hear()) {
      if (next->head.starts_with('\2') && next->id() == last_id_)
        return true;
    }
    return false;
  }

  void mutate(raw_frame& frame) {
    constexpr auto edges = std::to_array<std::uint64_t>(
        {0, 1, 2, 63, 64, 65, 256, 1ULL << 31U, 1ULL << 32U, 1ULL << 60U, 1ULL << 61U, 1ULL << 63U,
         ~0ULL >> 1U, ~0ULL - 2, ~0ULL - 1, ~0ULL});
    auto& head = frame.head;
    const auto at = below(head.size());
    const auto& other = corpus_[below(corpus_.size())].head;
    const auto overwrite = [&](const std::string& bytes) {
      bytes.copy(&head[at], head.size() - at);
    };
    switch (below(16)) {
    case 0: head.resize(at + 1); break;
    case 1: frame.tail.resize(below(300)); break;
    case 2: overwrite(other.substr(below(other.size()), below(64))); break;
    case 3:
    case 4:
    case 5: head[at] = static_cast<char>(random_()); break;
    case 6:
    case 7:
    case 8: head[at] = static_cast<char>(head[at] + (below(2) == 0 ? 1 : -1)); break;
    default:
      // A small number ends at the first byte that is not 0.
      if (const auto last = head.find_first_not_of('\0', at); last != std::string::npos && last > 7)
        head.replace(last - 7, 8, big_endian(edges.at(below(edges.size()))));
    }
  }

  /// A mutant must not name another file, or end the world.
  bool is_safe(const raw_frame& mutant, const raw_frame& original) const {
    constexpr std::size_t number_at_byte = 26;
    const auto path = big_endian(file_.size()) + file_;
    const auto number =
        mutant.head.size() > number_at_byte ? number_at(mutant.head, number_at_byte) : 0;
    return number != request_number<shutdown> &&
           mutant.head.find(path) == original.head.find(path) &&
           (number != request_number<save> || mutant.head.find(path) != std::string::npos);
  }

  std::string socket_;
  std::vector<raw_frame> corpus_;
  std::string file_;
  std::mt19937_64 random_;
  std::optional<raw_peer> peer_;
  std::uint64_t last_id_ = 0;
};

/// A mutant may turn into a sound `rebuild_context`.
bool is_trouble(const log_record& record) {
  return record.from_worker ||
         (record.text.starts_with("fault") && record.text.find("(requested)") == std::string::npos);
}

void run(std::size_t frames, std::uint64_t seed) {
  const code::scratch_folder folder;
  const auto socket = folder.path() + "/socket";
  const auto file = folder.path() + "/checkpoint";
  caf::actor_system_config settings;
  tune_scheduler(settings);
  caf::actor_system system{settings};
  constexpr std::size_t room = std::size_t{512} << 20U;
  std::atomic<std::size_t> faults{0};
  const world_server serving{system,
                             {.ranks = 2,
                              .backend = backend_kind::host,
                              .timeout = 60s,
                              .spares = 0,
                              .max_staged_bytes = room,
                              .memory_limit = room,
                              .host_buffer_limit = room,
                              .log =
                                  [&](const log_record& record) {
                                    if (is_trouble(record)) {
                                      fmt::print(stderr, "{}\n", record.text);
                                      ++faults;
                                    }
                                  }},
                             {socket}};
  const client own{serving.world()};
  make_fixtures(own);

  const auto listening = raw_peer::open(::bind, folder.path() + "/recorder");
  ::listen(listening.get(), 1);
  auto corpus = std::async(std::launch::async, record, std::cref(listening), socket);
  send_one_of_each(client{connect(system, folder.path() + "/recorder")}, file);

  std::size_t taken = 0;
  {
    fuzzer mutants{socket, corpus.get(), file, seed};
    for (std::size_t sent = 0; sent < frames; ++sent)
      taken += mutants.send_mutant() ? 1U : 0U;
  }

  // Mutants have taken names and memory, but the world must still work.
  const client later{connect(system, socket)};
  const auto first = later.call(find{0, "the first buffer"}).slice(0, 2);
  later.call(upload{first, std::vector{3U, 4U}});
  later.call(scale{first, 2U});
  if (later.call(download{first}).to_vector<std::uint32_t>() != std::vector{6U, 8U} ||
      faults != 0 || taken == 0 || taken == frames)
    throw std::runtime_error{fmt::format(
        "{} frames were taken, with {} faults, or the world is wrong", taken, faults.load())};
  fmt::print("Seed {}: the server took {} frames, and hung up on {}\n", seed, taken,
             frames - taken);
}

} // namespace
} // namespace regroup::test

int main(int argc, char** argv) try {
  if (argc != 3)
    throw std::invalid_argument{"usage: regroup-fuzz-server FRAMES SEED"};
  regroup::test::run(std::stoul(argv[1]), std::stoul(argv[2]));
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "FAILED: %s\n", error.what()));
  return 1;
}
