#include "runtime/worker/actors/actor_loader.hpp"

namespace regroup::runtime {
namespace {

shared_fd share_if_open(unique_fd file) {
  return file ? std::make_shared<unique_fd>(std::move(file)) : nullptr;
}

} // namespace

void actor_loader::take(const actor_buffer& what, std::string_view name, unique_fd memory) {
  const std::scoped_lock lock{mutex_};
  buffers_[what.module][std::string{name}] = {what, share_if_open(std::move(memory))};
  answered_.notify_one();
}

void actor_loader::take(const actor_buffer_refused& what, std::string_view cause) {
  const std::scoped_lock lock{mutex_};
  if (what.module == wish_.module)
    refusal_ = {static_cast<errc>(what.code), port_.setup().rank, std::string{cause}};
  answered_.notify_one();
}

void actor_loader::take(const join_group& what, unique_fd file) {
  const std::scoped_lock lock{mutex_};
  group_ = {what.group, share_if_open(std::move(file))};
}

void actor_loader::poll(reporter& out) {
  if (!has_wish_.load())
    return;
  const std::scoped_lock lock{mutex_};
  has_wish_ = false;
  out.send(wish_, bytes_of(wished_name_));
}

std::pair<std::uint64_t, shared_fd> actor_loader::group() {
  const std::scoped_lock lock{mutex_};
  return group_;
}

std::optional<actor_loader::given_buffer> actor_loader::find(module_id actor,
                                                             const std::string& name) {
  const std::scoped_lock lock{mutex_};
  const auto known = buffers_[actor].find(name);
  return known == buffers_[actor].end() ? std::nullopt : std::optional{known->second};
}

std::optional<failure> actor_loader::ask_for(const actor_buffer& what, const std::string& name) {
  std::unique_lock lock{mutex_};
  wish_ = what;
  wished_name_ = name;
  refusal_.reset();
  has_wish_ = true;
  port_.bell().ring();
  answered_.wait(lock, [&] { return refusal_ || buffers_[what.module].contains(name); });
  return refusal_;
}

void actor_loader::forget(module_id actor) {
  const std::scoped_lock lock{mutex_};
  buffers_.erase(actor);
}

} // namespace regroup::runtime
