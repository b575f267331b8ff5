#pragma once

#include <regroup/failure.hpp>

#include <stdexcept>
#include <utility>
#include <variant>

#pragma GCC visibility push(default)
namespace regroup {

/// Carries the failure of a `result`. It is thrown only where a caller has asked for the value of a
/// result that has none.
class request_failed : public std::runtime_error {
public:
  explicit request_failed(failure what) : runtime_error{to_string(what)}, error_{std::move(what)} {}

  const failure& error() const { return error_; }

private:
  failure error_;
};

/// Holds a value, or the failure that says why there is none.
template <class T>
class result {
public:
  result(T value) : state_{std::move(value)} {}
  result(failure what) : state_{std::move(what)} {}

  explicit operator bool() const { return state_.index() == 0; }

  /// Throws `request_failed` if there is no value.
  const T& value() const& {
    if (!*this)
      throw request_failed{error()};
    return std::get<0>(state_);
  }
  T value() const&& { return value(); }

  const T& operator*() const& { return value(); }
  T operator*() const&& { return value(); }
  const T* operator->() const { return &value(); }

  /// Only a result without a value has an error to give.
  const failure& error() const& { return std::get<1>(state_); }
  failure error() const&& { return error(); }

private:
  std::variant<T, failure> state_;
};

} // namespace regroup
#pragma GCC visibility pop
