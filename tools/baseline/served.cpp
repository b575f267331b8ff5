// What served worlds and checkpoints are compared with.

#include "tools/baseline/loop.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <system_error>

namespace regroup::baseline {

void run_socket(const arguments& given) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    throw std::system_error{errno, std::generic_category(), "socketpair"};
  const bool answers = ::fork() == 0;
  const int own = ends.at(answers ? 1 : 0);
  ::close(ends.at(answers ? 0 : 1));
  std::string sent(given.at(answers ? 1 : 0), 'x');
  std::string heard(given.at(answers ? 0 : 1), 'x');
  const auto say = [&] { return ::send(own, sent.data(), sent.size(), MSG_NOSIGNAL) > 0; };
  const auto hear = [&] { return ::recv(own, heard.data(), heard.size(), MSG_WAITALL) > 0; };
  if (answers) {
    while (hear() && say()) {
    }
    return;
  }
  serve([&] {
    if (!say() || !hear())
      throw std::runtime_error{"the other process has ended"};
  });
}

void serve_reads(const std::string& path, std::span<std::byte> staging,
                 const std::function<void(std::size_t)>& copy, const std::function<void()>& clear) {
  serve_times([&](std::uint64_t count) {
    std::vector<double> times(count);
    for (auto& time : times) {
      const auto start = std::chrono::steady_clock::now();
      const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
      if (file < 0)
        throw std::system_error{errno, std::generic_category(), path};
      for (ssize_t got = 0; (got = ::read(file, staging.data(), staging.size())) > 0;)
        copy(static_cast<std::size_t>(got));
      ::close(file);
      time = std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now() - start}
                 .count();
      clear();
    }
    return times;
  });
}

void run_read(const std::string& path, const arguments& given) {
  std::vector<std::byte> staging(given.at(0));
  std::vector<std::vector<std::byte>> tensors;
  serve_reads(
      path, staging,
      [&](std::size_t bytes) { tensors.emplace_back(staging.data(), staging.data() + bytes); },
      [&] { tensors.clear(); });
}

} // namespace regroup::baseline
