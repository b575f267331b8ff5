#include "actors/served/wire.hpp"

#include "runtime/base/os.hpp"
#include "runtime/base/text.hpp"
#include "runtime/pool/remote/records.hpp"

#include <fmt/core.h>

namespace regroup::served {
namespace {

constexpr std::size_t lengths_bytes = 2 * sizeof(std::uint64_t);

void append(compat::io_buffer& to, std::span<const std::byte> bytes) {
  const auto* first = reinterpret_cast<const compat::io_buffer::value_type*>(bytes.data());
  to.insert(to.end(), first, first + bytes.size());
}

[[noreturn]] void refuse_size(std::size_t limit) {
  throw bad_frame{fmt::format("it takes more than {} bytes, which is the limit", limit)};
}

} // namespace

frame_writer::frame_writer(frame_kind kind, std::size_t limit) : limit_{limit} {
  made_.head.reserve(512);
  sink_.skip(lengths_bytes);
  put_byte(static_cast<std::uint8_t>(kind));
}

void frame_writer::put_byte(std::uint8_t number) {
  compat::serialize(sink_, number);
}

void frame_writer::put_number(std::uint64_t number) {
  compat::serialize(sink_, number);
}

void frame_writer::put_text(std::string_view text) {
  if (made_.head.size() + text.size() > limit_)
    refuse_size(limit_);
  put_number(text.size());
  compat::serialize(sink_, std::as_bytes(std::span{text}));
}

void frame_writer::put_count(std::size_t count, std::size_t item_bytes) {
  item_bytes_ += count * item_bytes;
  if (item_bytes_ > limit_)
    refuse_size(limit_);
  put_number(count);
}

frame frame_writer::finish() {
  if (made_.head.size() > limit_)
    refuse_size(limit_);
  sink_.seek(0);
  put_number(made_.head.size() - lengths_bytes);
  put_number(made_.tail.bytes().size());
  return std::move(made_);
}

frame_reader::frame_reader(const frame& from, std::size_t limit)
    : from_{from}, source_{compat::deserializer_of(from.head)}, item_bytes_left_{limit},
      kind_{take_byte()} {}

std::uint8_t frame_reader::take_byte() {
  std::uint8_t number = 0;
  if (!compat::deserialize(source_, number))
    throw bad_frame{"a frame is cut short"};
  return number;
}

std::uint64_t frame_reader::take_number() {
  std::uint64_t number = 0;
  if (!compat::deserialize(source_, number))
    throw bad_frame{"a frame is cut short"};
  return number;
}

std::string_view frame_reader::take_text() {
  const auto size = take_count(0);
  const std::string_view text{reinterpret_cast<const char*>(source_.remainder().data()), size};
  source_.skip(size);
  return text;
}

std::size_t frame_reader::take_count(std::size_t item_bytes) {
  const auto count = take_number();
  if (count > source_.remaining() || count * item_bytes > item_bytes_left_)
    throw bad_frame{"a list is longer than its frame, or than the limit"};
  item_bytes_left_ -= count * item_bytes;
  return count;
}

void frame_reader::finish() const {
  if (source_.remaining() != 0)
    throw bad_frame{"a frame goes on after its last field"};
}

frame notice(frame_kind kind, std::initializer_list<std::uint64_t> numbers) {
  frame_writer to{kind};
  for (const auto each : numbers)
    to.put_number(each);
  return to.finish();
}

frame hello() {
  frame_writer to{frame_kind::hello};
  to.put_text(remote::protocol_version());
  return to.finish();
}

std::optional<std::string> check_hello(const frame& first, std::string_view other) {
  frame_reader from{first};
  if (from.kind() != frame_kind::hello)
    throw bad_frame{"it has not said which release it is"};
  const auto release = from.take_text();
  if (release == remote::protocol_version())
    return std::nullopt;
  return fmt::format("the {} is {}, and this is {}: install one release on both sides", other,
                     runtime::one_line(release), remote::protocol_version());
}

void frame_assembler::allow(std::size_t head_bytes, std::size_t tail_bytes) {
  longest_head_ = head_bytes;
  longest_tail_ = tail_bytes;
}

void frame_assembler::take(std::span<const std::byte> bytes,
                           const std::function<void(const frame&)>& deliver) {
  const auto split_off = [&](std::size_t most) {
    const auto part = bytes.first(std::min(most, bytes.size()));
    bytes = bytes.subspan(part.size());
    return part;
  };
  while (!bytes.empty()) {
    if (!has_lengths_) {
      append(next_.head, split_off(lengths_bytes - next_.head.size()));
      if (next_.head.size() != lengths_bytes)
        return;
      begin_frame();
    }
    const auto of_head = split_off(head_missing_);
    append(next_.head, of_head);
    head_missing_ -= of_head.size();
    const auto of_tail = split_off(tail_missing_.size());
    std::ranges::copy(of_tail, tail_missing_.begin());
    tail_missing_ = tail_missing_.subspan(of_tail.size());
    if (head_missing_ == 0 && tail_missing_.empty()) {
      has_lengths_ = false;
      deliver(std::exchange(next_, {}));
    }
  }
}

void frame_assembler::begin_frame() {
  auto lengths = compat::deserializer_of(next_.head);
  std::uint64_t head = 0;
  std::uint64_t tail = 0;
  if (!compat::deserialize(lengths, head) || !compat::deserialize(lengths, tail) ||
      head > longest_head_ || tail > longest_tail_)
    throw bad_frame{"it has announced a frame that is longer than the limit"};
  next_.head.clear();
  has_lengths_ = true;
  head_missing_ = head;
  if (tail == 0)
    return;
  const auto memory = runtime::allocate_bytes(tail);
  if (!memory)
    throw bad_frame{fmt::format("there is no room for a frame of {} bytes", tail)};
  tail_missing_ = {memory.get(), tail};
  next_.tail = {dtype::u8, tail_missing_, memory};
}

/// CAF clears the room before each read.
std::size_t frame_assembler::next_read() const {
  return std::clamp(head_missing_ + tail_missing_.size(), 4 * runtime::kib, 256 * runtime::kib);
}

} // namespace regroup::served
