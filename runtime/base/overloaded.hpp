#pragma once

namespace regroup::runtime {

/// One visitor made of several lambdas.
template <class... Fs>
struct overloaded : Fs... { // NOLINT(misc-multiple-inheritance)
  using Fs::operator()...;
};

template <class... Fs>
overloaded(Fs...) -> overloaded<Fs...>;

} // namespace regroup::runtime
