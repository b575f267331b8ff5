#include "runtime/pool/remote/transfer_queue.hpp"

namespace regroup::remote {

using runtime::work_kind;

void transfer_queue::add(const runtime::work_item& what, const runtime::payload& data) {
  if (what.what.kind == work_kind::upload)
    uploads_.transfers.push_back({what, data});
  else
    (what.what.kind == work_kind::download ? downloads_ : local_).transfers.push_back({what, data});
}

bool transfer_queue::send(worker_id to, batch_writer& out) {
  bool any = false;
  for (auto* way : {&uploads_, &downloads_}) {
    while (way->sent != way->transfers.size()) {
      auto& whole = way->transfers[way->sent];
      const auto bytes = whole.piece_at(whole.sent);
      if (way->under_way + bytes > transfer_credit)
        break;
      pass_piece next{to, whole.what, {}};
      next.what.what.count = bytes;
      (way == &uploads_ ? next.what.output : next.what.input).offset += whole.sent;
      if (way == &uploads_)
        next.uploaded = {whole.data.source + whole.sent, bytes};
      out.add(world_record{next});
      way->under_way += bytes;
      whole.sent += bytes;
      way->sent += whole.sent == whole.data.bytes ? 1 : 0;
      any = true;
    }
  }
  return any;
}

transfer_queue::outcome transfer_queue::take(const runtime::finished& done,
                                             runtime::byte_view downloaded) {
  for (auto* way : {&uploads_, &downloads_}) {
    if (way->under_way == 0 || way->transfers.front().what.ticket.attempt != done.ticket.attempt)
      continue;
    auto& whole = way->transfers.front();
    const auto bytes = whole.piece_at(whole.confirmed);
    if (downloaded.size() != (way == &downloads_ ? bytes : 0))
      throw runtime::link_corrupt{"a piece has the wrong size"};
    if (way == &downloads_)
      std::ranges::copy(downloaded, whole.data.destination + whole.confirmed);
    way->under_way -= bytes;
    whole.confirmed += bytes;
    if (whole.confirmed != whole.data.bytes)
      return outcome::more_to_come;
    way->transfers.pop_front();
    --way->sent;
    return outcome::complete;
  }
  // The ledger would take a piece's report for that of the whole transfer.
  for (const auto* way : {&uploads_, &downloads_, &local_}) {
    for (const auto& whole : way->transfers) {
      if (whole.what.ticket.attempt == done.ticket.attempt)
        throw runtime::link_corrupt{"a piece has finished out of turn"};
    }
  }
  return outcome::not_a_piece;
}

std::optional<runtime::ticket> transfer_queue::work_locally() {
  auto& whole = local_.transfers.front();
  const auto bytes = std::min<std::uint64_t>(transfer_credit, whole.data.bytes - whole.sent);
  auto* to = whole.data.destination + whole.sent;
  if (whole.data.source != nullptr)
    std::memcpy(to, whole.data.source + whole.sent, bytes);
  else
    std::memset(to, 0, bytes);
  whole.sent += bytes;
  if (whole.sent != whole.data.bytes)
    return std::nullopt;
  const auto done = whole.what.ticket;
  local_.transfers.pop_front();
  return done;
}

} // namespace regroup::remote
