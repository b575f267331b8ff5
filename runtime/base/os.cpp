#include "runtime/base/os.hpp"

#include "runtime/base/limits.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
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

std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
  auto* memory = static_cast<std::byte*>(::operator new(bytes, std::nothrow));
  return {memory, [](std::byte* unused) { ::operator delete(unused); }};
}

unique_fd create_open_memory_file(const char* name) {
  return unique_fd::open("memfd_create",
                         [&] { return ::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
}

void resize_file(const unique_fd& file, std::size_t bytes) {
  require_file_size(bytes);
  if (::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0)
    throw_errno("ftruncate");
}

unique_fd create_memory_file(const char* name, std::size_t bytes) {
  auto file = create_open_memory_file(name);
  resize_file(file, bytes);
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throw_errno("fcntl(F_ADD_SEALS)");
  return file;
}

std::size_t length_of(const unique_fd& file) {
  struct stat info{};
  if (::fstat(file.get(), &info) != 0)
    throw_errno("fstat");
  return static_cast<std::size_t>(info.st_size);
}

/// The time is spelled in steps that lead nowhere, since each of regroup's libraries would have a
/// counter of its own.
std::string fresh_path_to(const unique_fd& file) {
  std::string path = "/proc/self/fd/";
  for (auto now = std::chrono::steady_clock::now().time_since_epoch().count(); now != 0; now /= 2)
    path += now % 2 == 0 ? "/" : "./";
  return path + std::to_string(file.get());
}

mapping::mapping(const unique_fd& file, std::size_t bytes, std::size_t offset,
                 std::uintptr_t address)
    : process_{::getpid()} {
  const fork_barrier barrier;
  auto* hint = reinterpret_cast<void*>(address); // NOLINT(performance-no-int-to-ptr)
  void* base = ::mmap(hint, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                      static_cast<off_t>(offset));
  if (base == MAP_FAILED)
    throw_errno("mmap");
  ::madvise(base, bytes, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(base), bytes};
}

void mapping::make_read_only() const {
  if (::mprotect(bytes_.data(), bytes_.size(), PROT_READ) != 0)
    throw_errno("mprotect");
}

mapping::~mapping() {
  if (!bytes_.empty() && process_ == ::getpid())
    ::munmap(bytes_.data(), bytes_.size());
}

/// The lock belongs to an open file, which all who have been sent the descriptor share. So it is
/// taken on the same file opened anew.
file_lock::file_lock(const unique_fd& file)
    : own_{unique_fd::open(
          "open", [&] { return ::open(fresh_path_to(file).c_str(), O_RDONLY | O_CLOEXEC); })} {
  while (::flock(own_.get(), LOCK_EX) != 0) {
    if (errno != EINTR)
      throw_errno("flock");
  }
}

doorbell::doorbell()
    : fd_{unique_fd::open("eventfd", [] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })} {}

void doorbell::ring() const noexcept {
  ::eventfd_write(fd_.get(), 1);
}

bool doorbell::clear() const noexcept {
  eventfd_t rings = 0;
  return ::eventfd_read(fd_.get(), &rings) == 0;
}

std::pair<unique_fd, unique_fd> socket_pair() {
  return unique_fd::open_pair("socketpair", [](int* ends) {
    return ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
  });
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
  return unique_fd::try_open([&] {
    descriptor_message message;
    message.header.msg_controllen = CMSG_LEN(sizeof(int)); // the padding would admit a second
    int raw = -1;
    if (::recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != 1)
      return raw;
    const auto* control = CMSG_FIRSTHDR(&message.header);
    if (control != nullptr && control->cmsg_type == SCM_RIGHTS &&
        control->cmsg_len == CMSG_LEN(sizeof(int)))
      std::memcpy(&raw, CMSG_DATA(control), sizeof raw);
    return raw;
  });
}

} // namespace regroup::runtime
