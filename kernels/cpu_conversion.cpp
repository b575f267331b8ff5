#include "kernels/conversion.hpp"

#include <cstring>

namespace regroup::kernels {
namespace {

template <class T>
void fill(const conversion& work) {
  T value;
  std::memcpy(&value, work.from != nullptr ? static_cast<const void*>(work.from) : &work.bits,
              sizeof value);
  std::fill_n(reinterpret_cast<T*>(work.to), work.count, value);
}

template <class To, class From>
void cast(const conversion& work) {
  const auto* from = reinterpret_cast<const From*>(work.from);
  std::transform(from, from + work.count, reinterpret_cast<To*>(work.to), [](From x) {
    return static_cast<To>(convert<accumulator<To>>(static_cast<accumulator<From>>(x)));
  });
}

} // namespace

void run_on_cpu(const conversion& work) {
  with_type(work.to_type, [&]<class To>(To) {
    if (work.fills)
      fill<To>(work);
    else
      with_type(work.from_type, [&]<class From>(From) { cast<To, From>(work); });
  });
}

} // namespace regroup::kernels
