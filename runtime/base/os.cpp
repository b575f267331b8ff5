#include "runtime/base/os.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

namespace regroup::runtime {
namespace {

/// One byte with room for one descriptor beside it.
struct descriptor_message {
  descriptor_message() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

} // namespace

void throw_errno(const char* call) {
  throw std::system_error{errno, std::generic_category(), call};
}

unique_fd::~unique_fd() {
  if (fd_ >= 0)
    ::close(fd_);
}

unique_fd unique_fd::checked(int fd, const char* call) {
  if (fd < 0)
    throw_errno(call);
  return unique_fd{fd};
}

unique_fd create_memory_file(const char* name, std::size_t bytes) {
  auto file =
      unique_fd::checked(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  if (::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0)
    throw_errno("ftruncate");
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throw_errno("fcntl(F_ADD_SEALS)");
  return file;
}

mapping::mapping(const unique_fd& file, std::size_t bytes) {
  void* base = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED)
    throw_errno("mmap");
  bytes_ = {static_cast<std::byte*>(base), bytes};
}

mapping::~mapping() {
  if (!bytes_.empty())
    ::munmap(bytes_.data(), bytes_.size());
}

file_lock::file_lock(const unique_fd& file) : file_{file} {
  while (::lockf(file.get(), F_LOCK, 0) != 0) {
    if (errno != EINTR)
      throw_errno("lockf");
  }
}

file_lock::~file_lock() {
  [[maybe_unused]] const int unlocked = ::lockf(file_.get(), F_ULOCK, 0);
}

doorbell::doorbell()
    : fd_{unique_fd::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")} {}

void doorbell::ring() const noexcept {
  ::eventfd_write(fd_.get(), 1);
}

bool doorbell::clear() const noexcept {
  eventfd_t rings = 0;
  return ::eventfd_read(fd_.get(), &rings) == 0;
}

std::pair<unique_fd, unique_fd> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("socketpair");
  return {unique_fd{ends[0]}, unique_fd{ends[1]}};
}

bool send_descriptor(const unique_fd& socket, const unique_fd& fd) {
  descriptor_message message;
  auto* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(int));
  const int raw = fd.get();
  std::memcpy(CMSG_DATA(control), &raw, sizeof raw);
  return ::sendmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

unique_fd receive_descriptor(const unique_fd& socket) {
  descriptor_message message;
  message.header.msg_controllen = CMSG_LEN(sizeof(int)); // the padding would admit a second
  if (::recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != 1)
    return {};
  const auto* control = CMSG_FIRSTHDR(&message.header);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS ||
      control->cmsg_len != CMSG_LEN(sizeof(int)))
    return {};
  int raw = -1;
  std::memcpy(&raw, CMSG_DATA(control), sizeof raw);
  return unique_fd{raw};
}

} // namespace regroup::runtime
