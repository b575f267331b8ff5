#pragma once

#include "tools/chaos/model.hpp"

#include <map>
#include <mutex>

namespace regroup::chaos {

/// What all clients have sent, heard and found. Replies are counted as the world delivers them,
/// also to a client that has been killed.
class tally {
public:
  struct figures {
    std::uint64_t requests = 0;
    std::uint64_t replies = 0;
    /// Replies to a request that had one already.
    std::uint64_t doubled = 0;
    std::uint64_t late = 0;
    std::uint64_t wrong = 0;
    std::uint64_t torn = 0;
    std::uint64_t missing = 0;
    std::map<std::string, std::uint64_t, std::less<>> errors{};
    /// Only the first few are kept.
    std::vector<std::string> problems{};

    bool clean() const { return doubled + late + wrong + torn == 0; }
  };

  /// Returns the request's id.
  std::uint64_t sent(time_point deadline) {
    const std::scoped_lock lock{mutex_};
    open_[++all_.requests] = deadline;
    return all_.requests;
  }

  /// Returns whether the request was open.
  bool heard(std::uint64_t id) {
    // For the scheduler, on a machine that the faults keep busy.
    constexpr std::chrono::seconds slack{1};
    const auto now = std::chrono::steady_clock::now();
    const std::scoped_lock lock{mutex_};
    ++all_.replies;
    const auto request = open_.extract(id);
    if (!request)
      note(all_.doubled, "a request was answered twice");
    else if (now > request.mapped() + slack)
      note(all_.late, "a reply came over a second after its deadline");
    return !request.empty();
  }

  void failed(errc code) {
    const std::scoped_lock lock{mutex_};
    ++all_.errors[std::string{name_of(code)}];
  }

  void found(finding what) {
    const std::scoped_lock lock{mutex_};
    note(what.torn ? all_.torn : all_.wrong, std::move(what.text));
  }

  /// `missing` counts the requests that are open.
  figures read() {
    const std::scoped_lock lock{mutex_};
    all_.missing = open_.size();
    return all_;
  }

private:
  void note(std::uint64_t& count, std::string problem) {
    ++count;
    if (all_.problems.size() < 10)
      all_.problems.push_back(std::move(problem));
  }

  std::mutex mutex_;
  figures all_;
  std::map<std::uint64_t, time_point> open_;
};

} // namespace regroup::chaos
