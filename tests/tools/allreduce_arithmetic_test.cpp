#include "tests/support/command.hpp"
#include "tests/support/exact.hpp"
#include "tests/support/test_world.hpp"

#include <cmath>
#include <cstring>

namespace regroup::test {
namespace {

const std::map<std::string, dtype>& stored_types() {
  static const std::map<std::string, dtype> types{
      {"I8", dtype::i8},   {"U8", dtype::u8},          {"I32", dtype::i32},
      {"U32", dtype::u32}, {"I64", dtype::i64},        {"U64", dtype::u64},
      {"F16", dtype::f16}, {"BF16", dtype::bf16},      {"F32", dtype::f32},
      {"F64", dtype::f64}, {"F8_E4M3", dtype::f8e4m3}, {"F8_E5M2", dtype::f8e5m2}};
  return types;
}

/// Input files that are built up tensor by tensor, and what the output should then hold.
class merge_trial {
public:
  void add(const std::string& name, const std::vector<host_data>& inputs) {
    files_.resize(inputs.size());
    for (std::size_t rank = 0; rank < inputs.size(); ++rank)
      files_[rank].emplace_back(name, stored(inputs[rank]));
  }

  /// Adds a tensor of one element.
  template <class T>
  void expect(const std::string& name, const std::vector<T>& inputs, T result) {
    std::vector<host_data> data;
    data.reserve(inputs.size());
    for (const T value : inputs)
      data.emplace_back(std::vector{value});
    add(name, data);
    expected_[name] = stored(std::vector{result});
  }

  subprocess::outcome run(std::vector<std::string> flags, engine_kind engine = direct) const {
    flags.insert(flags.begin(), {"allreduce", "--spares", "0", "-o", folder_ / "out"});
    for (std::size_t rank = 0; rank < files_.size(); ++rank) {
      flags.push_back(folder_ / std::to_string(rank));
      write_file(flags.back(), safetensors(files_[rank]));
    }
    return run_on(engine, flags);
  }

  /// Checks what was expected, and returns all the tensors.
  std::map<std::string, stored_tensor> check(const std::vector<std::string>& flags,
                                             engine_kind engine = direct) const {
    const auto outcome = run(flags, engine);
    CAPTURE(flags, outcome.err);
    REQUIRE(outcome.status == 0);
    auto tensors = load_safetensors(folder_ / "out").tensors;
    for (const auto& [name, tensor] : expected_) {
      INFO(name);
      CHECK(tensors.at(name) == tensor);
    }
    return tensors;
  }

  bool has_output() const { return std::filesystem::exists(folder_ / "out"); }

private:
  static stored_tensor stored(const host_data& data) {
    const auto named = std::ranges::find_if(
        stored_types(), [&](const auto& entry) { return entry.second == data.type(); });
    return store(named->first, {data.count()}, data);
  }

  temp_folder folder_;
  std::vector<named_tensors> files_;
  std::map<std::string, stored_tensor> expected_;
};

template <class T>
long double widest(T value) {
  return static_cast<std::conditional_t<std::is_arithmetic_v<T>, long double, float>>(value);
}

/// Whether `result` is `sum` / `denominator` rounded to nearest, with ties to even.
template <class T>
bool is_nearest_float(T result, long double sum, int denominator) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &result, sizeof result);
  const auto distance = [&](std::uint64_t pattern) {
    T value{};
    std::memcpy(static_cast<void*>(&value), &pattern, sizeof value);
    return std::abs((widest(value) * denominator) - sum);
  };
  const auto own = distance(bits);
  const auto other = std::fmin(distance(bits - 1), distance(bits + 1));
  return own < other || (own == other && bits % 2 == 0);
}

/// The random floats are near 1, so that a `long double` holds their sums exactly.
template <class T>
bool is_right_at(const std::vector<host_data>& inputs, const std::vector<int>& numerators,
                 int denominator, bool toward_zero, std::size_t i, T result) {
  std::conditional_t<std::is_integral_v<T>, __int128_t, long double> sum = 0;
  const auto exactly = [](T value) {
    if constexpr (std::is_integral_v<T>)
      return __int128_t{value};
    else
      return widest(value);
  };
  for (std::size_t rank = 0; rank < inputs.size(); ++rank)
    sum += exactly(inputs[rank].as<T>()[i]) * numerators[rank];
  if constexpr (std::is_integral_v<T>) {
    const auto error = 2 * ((exactly(result) * denominator) - sum);
    const auto size = error < 0 ? -error : error;
    return toward_zero ? exactly(result) == sum / denominator
                       : size < denominator || (size == denominator && result % 2 == 0);
  } else {
    return is_nearest_float(result, sum, denominator);
  }
}

TEST_CASE("allreduce rounds the true mean or weighted sum once, for every type", "[command]") {
  const auto engine = EACH_ENGINE;
  const bool mean = GENERATE(true, false);
  constexpr std::size_t count = 1000;
  std::mt19937_64 random{std::random_device{}()};
  merge_trial trial;
  std::map<std::string, std::vector<host_data>> inputs;
  for (const auto& [name, type] : stored_types()) {
    for (int rank = 0; rank < 3; ++rank)
      inputs[name].push_back(random_data(type, count, random));
    trial.add(name, inputs[name]);
  }
  const auto out = trial.check({mean ? "--op=avg" : "--premul=0.6,.15,25e-2"}, engine);
  const auto numerators = mean ? std::vector{1, 1, 1} : std::vector{12, 3, 5};
  for (const auto& named : stored_types()) {
    const auto result = out.at(named.first).as(named.second);
    std::size_t right = 0;
    with_type(named.second, [&]<class T>(T) {
      for (std::size_t i = 0; i < count; ++i) {
        if (is_right_at(inputs[named.first], numerators, mean ? 3 : 20, mean, i, result.as<T>()[i]))
          ++right;
      }
    });
    CAPTURE(named.first, mean);
    CHECK(right == count);
  }
}

TEST_CASE("allreduce gives back what its weights leave alone, whatever its size", "[command]") {
  const std::string weights = GENERATE("1,1e300,-1e300", "0x1p0,-0.1e-300,1e-301");
  constexpr std::size_t count = 300;
  std::mt19937_64 random{std::random_device{}()};
  merge_trial trial;
  std::map<std::string, host_data> kept;
  const auto finite_data = [&](dtype type) {
    return with_type(type, [&]<class T>(T) -> host_data {
      auto values = awkward_data(type, count, random).to_vector<T>();
      std::ranges::replace_if(
          values, [](T value) { return !std::isfinite(widest(value)) || widest(value) == 0; }, T{});
      return values;
    });
  };
  for (const auto& [name, type] : stored_types()) {
    const auto cancelled = finite_data(type);
    trial.add(name, {kept[name] = finite_data(type), cancelled, cancelled});
  }
  const auto out = trial.check({"--premul", weights});
  for (const auto& [name, data] : kept) {
    INFO(name);
    CHECK(out.at(name) == store(name, {count}, data));
  }
}

TEST_CASE("a mean survives overflow, underflow and double rounding on the way", "[command]") {
  constexpr auto f64_max = std::numeric_limits<double>::max();
  constexpr auto f64_step = std::numeric_limits<double>::denorm_min();
  constexpr auto infinity = std::numeric_limits<float>::infinity();
  constexpr auto i64_min = std::numeric_limits<std::int64_t>::min();
  constexpr auto u64_max = std::numeric_limits<std::uint64_t>::max();
  merge_trial trial;
  trial.expect<std::int8_t>("i8", {100, 100, 100}, 100);
  trial.expect<std::int8_t>("toward zero", {-128, -128, -127}, -127);
  trial.expect<std::int64_t>("i64", {i64_min, i64_min, i64_min}, i64_min);
  trial.expect<std::uint64_t>("u64", {u64_max, u64_max - 1, u64_max - 2}, u64_max - 1);
  trial.expect("f16", {f16{65504}, f16{65504}, f16{65504}}, f16{65504});
  trial.expect("f8", {f8e4m3{448}, f8e4m3{448}, f8e4m3{448}}, f8e4m3{448});
  trial.expect("f64", {f64_max, f64_max, f64_max}, f64_max);
  trial.expect("subnormal", {f64_step, f64_step, 0.0}, f64_step);
  trial.expect("cancelled", {f64_max, 3 * f64_step, -f64_max}, f64_step);
  trial.expect("tie", {bf16{3}, bf16{0x3p-8F}, bf16{0}}, bf16{1});
  trial.expect("past a tie", {bf16{3}, bf16{0x3p-8F}, bf16{0x1p-120F}}, bf16{0x1.02p0F});
  trial.expect("negative zero", {-0.0F, -0.0F, -0.0F}, -0.0F);
  trial.expect("infinity", {3e38F, 3e38F, -infinity}, -infinity);
  trial.expect("nan", {f16{infinity}, f16{1}, f16{-infinity}}, f16::from_bits(0x7fff));
  trial.check({"--op", "avg", "--repeat", GENERATE("1", "3")});
}

TEST_CASE("weights are never rounded to the tensor's type", "[command]") {
  merge_trial trial;
  trial.expect("bf16", {bf16{1.9921875F}, bf16{1.9921875F}}, bf16{1.9921875F});
  trial.expect("f64", {0.1, 0.1}, 0.1);
  trial.expect<std::int64_t>("steps", {7, 7}, 7);
  trial.check({"--premul", "0.6,0.4", "--repeat", "3"});

  merge_trial thirds;
  thirds.expect<std::int64_t>("position", {511, 511, 511}, 511);
  thirds.expect("f32", {1.0F, 2.0F, 6.0F}, 3.0F);
  thirds.check({"--premul", "0.3333333333333333,0.3333333333333333,0.3333333333333333"});
}

TEST_CASE("fractions leave integers alone that are equal in all inputs", "[command]") {
  merge_trial trial;
  trial.expect<std::int64_t>("count", {511, 511, 512}, 506);
  trial.expect<std::int64_t>("position_ids", {511, 511, 511}, 511);
  trial.expect<std::int64_t>("steps", {0, 100, 200}, 99);
  trial.expect<float>("weight", {100, 100, 100}, 99);
  trial.check({"--premul", "0.33,0.33,0.33"});
}

TEST_CASE("a sum or product is right wherever the result fits", "[command]") {
  merge_trial sums;
  sums.expect<std::int8_t>("i8", {-100, -100, 72}, -128);
  sums.expect("f16", {f16{60000}, f16{60000}, f16{-60000}}, f16{60000});
  sums.expect("too large", {f16{60000}, f16{60000}, f16{0}}, f16::from_bits(0x7c00));
  sums.expect("small parts", {bf16{256}, bf16{1}, bf16{1}}, bf16{258});
  sums.check({}, communicator_engine());

  merge_trial products;
  products.expect<std::int8_t>("i8", {64, 2, -1}, -128);
  products.expect<std::uint64_t>("zero", {~0ULL, ~0ULL, 0}, 0);
  products.expect("f16", {f16{1024}, f16{1024}, f16{0x1p-10F}}, f16{1024});
  products.check({"--op", "prod"}, communicator_engine());

  merge_trial zeros;
  zeros.expect("all zeros", {0.0F, -0.0F}, 0.0F);
  zeros.check({}, communicator_engine());
}

TEST_CASE("a result that does not fit its type is refused by name", "[command]") {
  const auto refusal = [](const std::string& flag, const host_data& data) {
    merge_trial trial;
    trial.add("w", {data, data});
    const auto outcome = trial.run({flag});
    CHECK(outcome.status == 2);
    CHECK_FALSE(trial.has_output());
    return outcome.err;
  };
  CHECK(mentions(refusal("--op=sum", std::vector<std::int8_t>{63, 64}),
                 R"(tensor "w": the sum of its element 1 does not fit I8)"));
  CHECK(mentions(refusal("--op=sum", std::vector{std::uint64_t{1} << 63U}), "does not fit U64"));
  CHECK(mentions(refusal("--op=sum", std::vector{f8e4m3{256}}), "does not fit F8_E4M3"));
  CHECK(mentions(refusal("--op=prod", std::vector{1 << 16}), "does not fit I32"));
  CHECK(mentions(refusal("--premul=1,-2", std::vector<std::uint8_t>{1}), "does not fit U8"));
}

} // namespace
} // namespace regroup::test
