#pragma once

#include <regroup/failure.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <new>
#include <utility>

namespace regroup::service {

/// Owns the handler that gets one request's reply or failure. The handler lies within this object,
/// so a request costs no allocation. It must not call the broker.
template <class Reply>
class completion {
public:
  template <class Handler>
    requires std::invocable<Handler&, Reply> && std::invocable<Handler&, failure>
  completion(Handler handler) : held_{new (&storage_) holder<Handler>{std::move(handler)}} {
    static_assert(sizeof(holder<Handler>) <= sizeof storage_, "hold a large handler by pointer");
    static_assert(alignof(holder<Handler>) <= alignof(void*));
  }

  completion(completion&& other) noexcept : held_{other.held_->move_to(&storage_)} {}
  completion& operator=(completion&& other) noexcept {
    if (this != &other) {
      held_->~any_holder();
      held_ = other.held_->move_to(&storage_);
    }
    return *this;
  }
  ~completion() { held_->~any_holder(); }

  // Exactly one of these two operators is called, once.
  void operator()(Reply reply) { held_->succeed(std::move(reply)); }
  void operator()(failure why) { held_->fail(std::move(why)); }

  /// Ends whoever has sent the request, for the injected fault `client_exit`. Returns false unless
  /// the handler has such a member, and that says true.
  bool end_sender() { return held_->end_sender(); }

private:
  struct any_holder {
    virtual ~any_holder() = default;
    virtual any_holder* move_to(void* storage) noexcept = 0;
    virtual void succeed(Reply&& reply) = 0;
    virtual void fail(failure&& why) = 0;
    virtual bool end_sender() = 0;
  };

  template <class Handler>
  struct holder final : any_holder {
    explicit holder(Handler&& given) : handler{std::move(given)} {}

    any_holder* move_to(void* storage) noexcept override {
      return new (storage) holder{std::move(handler)};
    }
    void succeed(Reply&& reply) override { handler(std::move(reply)); }
    void fail(failure&& why) override { handler(std::move(why)); }
    bool end_sender() override {
      if constexpr (requires { handler.end_sender(); })
        return handler.end_sender();
      else
        return false;
    }

    Handler handler;
  };

  /// A CAF promise takes 48 bytes.
  alignas(void*) std::array<std::byte, 64> storage_;
  any_holder* held_;
};

} // namespace regroup::service
