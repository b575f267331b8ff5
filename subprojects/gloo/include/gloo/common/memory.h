#pragma once

// Gloo installs transport/tcp/pair.h, but not the header of this name that it includes. This one
// has what `Pair` needs for its layout.

#include <memory>

namespace gloo {

template <class T>
class NonOwningPtr;

template <class T>
class WeakNonOwningPtr {
  std::weak_ptr<T> target_;
};

} // namespace gloo
