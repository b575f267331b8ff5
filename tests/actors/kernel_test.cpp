#include "tests/support/compute_world.hpp"
#include "tools/code/image.hpp"

#include <numeric>

namespace regroup::test {
namespace {

constexpr const char* kernel_text = R"(
  #include <cooperative_groups.h>
  #include <cuda_fp16.h>

  struct line { float slope; double offset; };

  namespace demo {
  __global__ void draw(float* to, char step, line with) {
    const unsigned i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    to[i] = __half2float(__float2half(with.slope)) * step * i + with.offset + BIAS;
  }
  }

  // Reverses across blocks, so it needs the whole grid to wait. It goes through the far end of 100 KiB.
  extern "C" __global__ void reverse(unsigned* data) {
    extern __shared__ unsigned held[];
    const auto grid = cooperative_groups::this_grid();
    held[25000 + threadIdx.x] = data[grid.size() - 1 - grid.thread_rank()];
    grid.sync();
    data[grid.thread_rank()] = held[25000 + threadIdx.x];
  }

  __device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
  }

  // Gives up after 10 s.
  extern "C" __global__ void await_flag(const volatile unsigned* flag, unsigned* seen) {
    for (const auto end = nanoseconds() + 10000000000; *flag == 0 && nanoseconds() < end;) {}
    *seen = *flag;
  })";

constexpr const char* ptx = R"(
  .version 7.0
  .target sm_75
  .address_size 64
  .visible .entry store(.param .u64 to, .param .u32 what) {
    .reg .b64 %to;
    .reg .b32 %what;
    ld.param.u64 %to, [to];
    ld.param.u32 %what, [what];
    st.u32 [%to], %what;
    ret;
  })";

struct line {
  float slope;
  double offset;
};

TEST_CASE("source is compiled once, and its kernels outlive any worker", "[launch][gpu]") {
  if (!has_gpu())
    return;
  const temp_folder folder;
  write_file(folder / "bias.h", "#define BIAS 100\n");
  auto settings = test_config(2, direct);
  settings.spares = GENERATE(0, 1);
  compute_world world{settings};
  const auto code = world->call(compile_module{kernel_text, {"-include", folder / "bias.h"}});
  std::filesystem::remove(folder / "bias.h"); // so a second compilation would fail
  world.await_spares(settings.spares);
  world.ask_device(1, rebuild_context{}).get().value();

  const auto floats = world.fill(dtype::f32, 24).buffers;
  CHECK(world
            ->call(launch{
                code["demo::draw"], each_rank, {2, 3}, 4, {writes(floats), char{2}, line{0.5F, 7}}})
            .ranks == rank_set{0, 1});
  std::vector<float> due(24);
  std::iota(due.begin(), due.end(), 107);
  for (const auto& each : floats)
    CHECK(world.read(each).to_vector<float>() == due);

  const auto data = world.make(1, 64 * 128);
  auto reversed = world.words_of(data);
  std::ranges::reverse(reversed);
  launch reverse{code["reverse"], 1, 64, 128, {updates(data)}, 102'400, true};
  world->call(reverse);
  reverse.grid = 100'000;
  const auto why = world.refusal(reverse);
  CHECK(mentions(why.cause, "COOPERATIVE_LAUNCH_TOO_LARGE"));
  CHECK(why.effect == effect::rolled_back);
  CHECK(world.words_of(data) == reversed);
}

static_assert(plain_data<dimensions>, "a kernel may take its grid as a value");

TEST_CASE("a kernel that is often launched alone gets each launch's own grid and values",
          "[launch][gpu]") {
  if (!has_gpu())
    return;
  compute_world world{1, direct};
  const auto code = world->call(
      compile_module{"__global__ void add(unsigned* x, unsigned n) { x[blockIdx.x] += n; }"});
  const auto data = world.make(0, 50);
  auto due = world.words_of(data);
  for (std::uint32_t n = 1; n < 50; ++n) {
    world->call(launch{code["add"], 0, n, 1, {updates(data.slice(n % 2, n)), n}});
    for (std::uint32_t i = 0; i < n; ++i)
      due[(n % 2) + i] += n;
  }
  CHECK(world.words_of(data) == due);
}

TEST_CASE("PTX loads however it was saved, and a bad launch stops at the door", "[launch][gpu]") {
  if (!has_gpu())
    return;
  compute_world world{1, direct};
  const auto word = world.make(0, 1);
  std::string from_windows = "\xef\xbb\xbf";
  for (const char letter : std::string_view{ptx})
    from_windows += letter == '\n' ? "\r\n" : std::string{letter};
  const auto store = world->call(load_module{from_windows})["store"];
  world->call(launch{store, 0, 1, 1, {writes(word), 5U}});

  const auto refused = [&](launch request, std::string_view cause) {
    const auto why = world.refusal(std::move(request));
    CHECK(why.code == errc::invalid_argument);
    CHECK(why.effect == effect::not_started);
    CHECK(mentions(why.cause, cause));
  };
  const std::vector<argument> good{writes(word), 6U};
  refused({store, 0, 1, 1, {writes(word)}}, "arguments holds 1, and \"store\" takes 2");
  refused({store, 0, 1, 1, {writes(word), 6.0}}, "arguments[1] is a value of 8 bytes");
  refused({store, 0, 1, 1, {writes(word), reads(word)}}, "arguments[1] is a pointer of 8 bytes");
  refused({store, 0, 0, 1, good}, "grid must be");
  refused({store, 0, (1UL << 32U) + 1, 1, good}, "grid must be");
  refused({store, 0, 1, {64, 32}, good}, "block is 64 x 32 x 1");
  refused({store, 0, 1, 1, good, 1U << 20U}, "shared_bytes is more than");
  CHECK(world.words_of(word) == words{5});
}

TEST_CASE("code that does not compile or load fails with the log", "[launch][gpu]") {
  if (!has_gpu())
    return;
  const test_world world{2, direct};
  const auto failed = [](const failure& why, std::string_view cause) {
    CHECK(why.code == errc::load_failed);
    CHECK(mentions(why.cause, cause));
  };
  failed(world.refusal(compile_module{"\n__global__ void f() { missing(); }"}),
         "source.cu(2): error");
  failed(world.refusal(compile_module{"", {"--no-such-flag"}}), "no-such-flag");
  failed(world.refusal(load_module{std::string{ptx} + "nonsense"}), "nonsense");
  failed(world.refusal(load_module{"not code at all"}), "CUDA_ERROR");
  CHECK(world->call(compile_module{""}).names().empty());
  CHECK(world.events(event_kind::fault).empty());
}

TEST_CASE("a collective and a launch of high priority overlap a kernel", "[launch][gpu]") {
  if (!has_gpu())
    return;
  compute_world world{1, EACH_ENGINE};
  const auto code = world->call(compile_module{kernel_text, {"-DBIAS=0"}});
  const auto one = world.make(0, 1);
  const auto seen = world.make(0, 1);
  for (const bool by_collective : {true, false}) {
    CAPTURE(name_of(world.engine()), by_collective);
    const auto flag = world->call(allocate{0, dtype::u32, 1});
    const auto passed = world.faults().inject(
        {.what = fault_kind::slow, .at = point::in_flight, .tag = 1, .length = 1ms});
    // It declares no range of the flag, so the world does not order the two.
    world->submit(launch{code["await_flag"],
                         0,
                         1,
                         1,
                         {reads(flag, std::vector<element_range>{}), writes(seen)},
                         0,
                         false,
                         {.tag = 1}});
    world.faults().await(passed);
    if (by_collective)
      world->call(all_reduce{{one}, op::sum, {flag}});
    else
      world->call(scale{one, 1U, flag, {.priority = priority::high}});
    CHECK(world.words_of(seen) == world.words_of(one));
  }
}

TEST_CASE("an image that is empty or cut short is refused, as are kernels with no GPU",
          "[launch]") {
  const test_world world{1, direct};
  CHECK(mentions(world.refusal(load_module{}).cause, "image is empty"));
  CHECK(mentions(world.refusal(load_module{"\177ELF"}).cause, "image has 4 bytes"));
  if (!code::image().empty())
    CHECK(mentions(world.refusal(load_module{std::string{code::image().substr(0, 500)}}).cause,
                   "image has 500 bytes"));
  CHECK(mentions(world.refusal(compile_module{std::string{"\xff\xfe/\0/\0", 6}}).cause, "UTF-8"));
  CHECK(mentions(world.refusal(launch{}).cause, "kernel is an empty handle"));
  if (on_gpu())
    return;
  CHECK(world.refusal(load_module{ptx}).code == errc::unsupported);
  CHECK(world.refusal(compile_module{kernel_text}).code == errc::unsupported);
}

} // namespace
} // namespace regroup::test
