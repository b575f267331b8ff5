#include "tests/support/test_world.hpp"

#include <cmath>
#include <limits>
#include <thread>

namespace regroup::test {
namespace {

void check_slices(test_world& world, dtype type, op reduction, std::size_t count, bool in_place) {
  const trial one{world.front(),
                  {"all_reduce", world.everyone(), type, count, in_place, reduction},
                  world.random()};
  CHECK(world.submit(one.whole()).get()->attempts == 1);
  CHECK(one.problem() == std::string{});
}

TEST_CASE("all_reduce is right for every type and op, in and out of place", "[all_reduce]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2, 3), engine};
  CAPTURE(engine, world.ranks());
  for (const auto type : all_dtypes) {
    for (const auto reduction : all_ops) {
      // With one rank, NCCL's own average leaves the last of 4,097 floats unwritten.
      check_slices(world, type, reduction, 4097, true);
      check_slices(world, type, reduction, 4097, false);
    }
  }
}

TEST_CASE("all_reduce is right for any count", "[all_reduce]") {
  const auto engine = EACH_ENGINE;
  test_world world{GENERATE(1, 2, 3), engine};
  CAPTURE(engine, world.ranks());
  for (const std::size_t count : {0U, 1U, 2U, 7U, 262'145U}) {
    for (const auto type : {dtype::u8, dtype::bf16, dtype::f32}) {
      check_slices(world, type, op::avg, count, true);
      check_slices(world, type, op::avg, count, false);
    }
  }
  check_slices(world, dtype::f16, op::sum, (1U << 22U) + 5, true);
}

TEST_CASE("all_reduce works past 2^31 elements", "[all_reduce][large]") {
  test_world world{2, EACH_ENGINE};
  // A block of odd length is repeated, so that an index which wraps lands on other data.
  constexpr std::size_t block = (1U << 24U) + 1;
  constexpr std::size_t count = 129 * block;
  static_assert(count > (1ULL << 31U));
  buffer_list buffers;
  std::vector<host_data> blocks;
  for (rank_id rank = 0; rank < 2; ++rank) {
    const auto buffer = world->submit(allocate{rank, dtype::u8, count}).get();
    if (!buffer && buffer.error().code == errc::out_of_memory) {
      skip("it needs 9 GiB");
      return;
    }
    buffers.push_back(*buffer);
    blocks.push_back(random_data(dtype::u8, block, world.random()));
    for (std::size_t at = 0; at < count; at += block)
      world->call(upload{buffer->slice(at, block), blocks.back()});
  }
  if (const auto reply = world->submit(all_reduce{buffers}).get(); !reply) {
    REQUIRE(reply.error().code == errc::out_of_memory);
    skip("it needs 9 GiB");
    return;
  }
  const auto sum = world.read(buffers[0].slice(0, block));
  CHECK(reduction_error(op::sum, blocks, sum) == std::string{});
  for (const auto& buffer : buffers) {
    for (std::size_t at = 0; at < count; at += block)
      REQUIRE(same_bits(world.read(buffer.slice(at, block)), sum));
  }
}

TEST_CASE("all_reduce works on 16 ranks", "[all_reduce][large]") {
  test_world world{16, EACH_ENGINE};
  check_slices(world, dtype::i64, op::avg, 1003, true);
  check_slices(world, dtype::f32, op::sum, 5, false);
}

TEST_CASE("min and max ignore a NaN", "[all_reduce]") {
  test_world world{2, EACH_ENGINE};
  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (const auto type : all_dtypes) {
    with_type(type, [&]<class T>(T) {
      if constexpr (!std::is_integral_v<T>) {
        for (const auto reduction : {op::min, op::max}) {
          CAPTURE(type, reduction);
          const auto buffers = world.fill(type, 3).buffers;
          world->call(upload{buffers[0], std::vector{T(nan), T(2.0F), T(nan)}});
          world->call(upload{buffers[1], std::vector{T(-1.0F), T(nan), T(nan)}});
          world->call(all_reduce{buffers, reduction});
          const auto result = world.read(buffers[1]).to_vector<T>();
          CHECK(static_cast<float>(result[0]) == -1.0F);
          CHECK(static_cast<float>(result[1]) == 2.0F);
          CHECK(std::isnan(static_cast<float>(result[2])));
        }
      }
    });
  }
}

TEST_CASE("the average of large f16 values does not overflow", "[all_reduce]") {
  test_world world{2, EACH_ENGINE};
  const auto buffers = world.fill(dtype::f16, 1).buffers;
  for (const auto& buffer : buffers)
    world->call(upload{buffer, std::vector{f16{60000.0F}}});
  world->call(all_reduce{buffers, op::avg});
  CHECK(static_cast<float>(world.read(buffers[0]).to_vector<f16>()[0]) == 60000.0F);
}

TEST_CASE("ranks may mix in place and out of place", "[all_reduce]") {
  test_world world{2, EACH_ENGINE};
  const auto in = world.fill(dtype::i32, 999);
  const buffer_list outputs{in.buffers[0], world.fill(dtype::i32, 999).buffers[1]};
  world->call(all_reduce{in.buffers, op::sum, outputs});
  world.check_reduced(op::sum, in.data, outputs);
  CHECK(same_bits(world.read(in.buffers[1]), in.data[1]));
}

TEST_CASE("requests sent without waiting run in order, from several threads", "[all_reduce]") {
  test_world world{2, EACH_ENGINE};
  constexpr std::size_t threads = 4;
  constexpr std::size_t count = 257;
  constexpr unsigned rounds = 20;
  const auto whole = world.fill(dtype::u32, threads * count).buffers;
  std::array<std::vector<std::uint32_t>, threads> seen;
  {
    std::vector<std::jthread> senders;
    senders.reserve(threads);
    for (std::uint32_t t = 0; t < threads; ++t) {
      senders.emplace_back([&, t] {
        const auto mine = whole.slice(t * count, count);
        for (const auto& buffer : mine)
          world->submit(upload{buffer, std::vector(count, t + 1)});
        std::vector<pending<host_data>> reads;
        for (unsigned round = 0; round < rounds; ++round) {
          world->submit(all_reduce{mine});
          reads.push_back(world->submit(download{mine[round % 2].slice(round, 1)}));
        }
        for (const auto& read : reads)
          seen[t].push_back(read.get() ? read.get()->to_vector<std::uint32_t>()[0] : 0);
      });
    }
  }
  for (std::uint32_t t = 0; t < threads; ++t) {
    for (unsigned round = 0; round < rounds; ++round)
      CHECK(seen[t][round] == (t + 1) << (round + 1));
  }
}

TEST_CASE("bad requests are refused at the door, and the next one works", "[all_reduce]") {
  test_world world{GENERATE(1, 2, 3)};
  const auto in = world.fill(dtype::f32, 100);
  const rank_id last = world.ranks() - 1;
  const auto with_last = [&](const any_buffer& buffer) {
    std::vector list(in.buffers.begin(), in.buffers.end());
    list.back() = buffer;
    return buffer_list{list};
  };
  const auto refused = [&](const all_reduce& request, errc code, rank_id rank, const char* cause) {
    const auto why = world.refusal(request);
    CHECK(why.code == code);
    CHECK(why.rank == rank);
    CHECK(why.effect == effect::not_started);
    CHECK(mentions(why.cause, cause));
  };
  const auto invalid = errc::invalid_argument;
  const auto shorter = with_last(in.buffers.back().slice(0, 99));
  const auto retyped = with_last(world->call(allocate{last, dtype::i32, 100}));
  auto too_many = in.buffers;
  too_many.push_back(in.buffers[0]);

  refused({in.buffers, op::sum, shorter}, invalid, last, "has 99 elements");
  refused({in.buffers, op::sum, retyped}, invalid, last, "has type i32");
  refused({{}}, invalid, 0, "inputs holds 0 buffers");
  refused({too_many}, invalid, no_rank, "buffers for");
  refused({in.buffers.slice(0, 50), op::sum, in.buffers.slice(49, 50)}, invalid, 0, "overlap");
  refused({with_last(in.buffers.back().slice(0, 50).slice(1, 50))}, invalid, last, "past the end");
  refused({with_last({})}, errc::stale_buffer, last, "empty handle");

  refused({in.buffers, static_cast<op>(99)}, invalid, no_rank, "not a reduction");
  if (last != 0) {
    refused({shorter}, invalid, last, "has 99 elements");
    refused({retyped}, invalid, last, "has type i32");
    refused({with_last(in.buffers[0])}, invalid, last, "is on rank 0");
  }
  world.check_unchanged(in);
  world.check_working();
  CHECK(world.status().epoch == 1);
}

} // namespace
} // namespace regroup::test
