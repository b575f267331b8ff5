#pragma once

#include "runtime/ledger/parts/agenda.hpp"
#include "runtime/ledger/parts/entry_table.hpp"
#include "runtime/ledger/parts/fence_tracker.hpp"
#include "runtime/ledger/parts/hardware_facts.hpp"
#include "runtime/ledger/parts/worker_table.hpp"
#include "runtime/ledger/records/window.hpp"
#include "runtime/ledger/sinks.hpp"

namespace regroup::runtime {

inline constexpr std::size_t most_teams = 256;

/// A communicator that the ledger has not given up.
struct communicator {
  comm_id id{};
  /// There is a worker for each member.
  std::vector<worker_id> workers;
  progress_watch running;
  /// When it was last checked for `run_limit`, it was waiting behind another.
  bool held_up = false;

  bool has(worker_id worker) const { return std::ranges::find(workers, worker) != workers.end(); }
};

/// What the ledger knows of one team and its communicators. Only `team_table` changes it.
struct team_record {
  enum class phase : std::uint8_t { disconnected, connecting, connected };

  /// The list is empty while the slot is free.
  std::vector<rank_id> ranks;
  std::string name;
  /// The team is what is left of the team of that name while ranks are down.
  bool of_survivors = false;
  /// A team that has been destroyed stays until its last entry has retired.
  bool destroyed = false;
  std::size_t entries = 0;

  phase state = phase::disconnected;
  /// The present communicator, which is empty while the team is `disconnected`.
  communicator comm;
  /// These have had a member replaced, and take nothing new. Each stays until what runs on it is
  /// over.
  std::vector<communicator> finishing;
  /// A slot's epochs and its communicators' numbers go on counting from team to team. A standby
  /// communicator has its number long before it has an epoch.
  epoch_id epoch = 0;
  std::uint64_t last_number = 0;
  /// The standby set is taking over, and brings the next communicator.
  bool awaits_standby = false;
  /// While the team is `connecting`, these ranks have yet to report, and must do so by then.
  std::vector<rank_id> awaited;
  time_point connect_by = never;
  std::uint64_t builds = 0;

  /// This counts the communicators in a row that have failed with no dead worker to explain it.
  int failures = 0;
  /// After too many failures, the team connects again only for a new request.
  bool dormant = false;
  /// The team's workers have been replaced for that, and no collective has finished since.
  bool workers_replaced = false;
  /// The last failure was a lack of something, which older communicators and workers may still
  /// hold.
  bool awaits_release = false;

  window work;
  /// This counts the unfinished entries of each batch that is in flight.
  std::array<std::uint32_t, batch_slots> batches{};
  /// This many entries may be in flight. After a fault it is 1, and doubles with each entry that
  /// finishes, so that the first reply does not wait for all that is queued.
  std::uint32_t most_running = most_in_window;
};

/// Owns the teams: their names, their windows, and their communicators. A team has one communicator
/// for each epoch, which is built when all members are up or is brought by the standby set.
class team_table {
public:
  team_table(const config& settings, const hardware_facts& hardware, const worker_table& workers,
             ledger_clock& time, agenda& todo, entry_table& entries, fence_tracker& fences,
             command_sink& commands, reply_sink& replies);

  const team_record& operator[](team_id id) const { return teams_[id]; }
  team_id size() const { return static_cast<team_id>(teams_.size()); }
  bool has_member(team_id id, rank_id rank) const {
    return std::ranges::find(teams_[id].ranks, rank) != teams_[id].ranks.end();
  }

  // Names.

  /// An empty name is the team of all ranks.
  std::optional<failure> find(std::string_view name, team_id& id) const {
    id = whole_world;
    return name.empty() ? std::nullopt : find_named(name, id);
  }
  std::optional<failure> check_creation(std::string_view name,
                                        std::span<const rank_id> ranks) const;
  /// Returns the team of that name, which is made if there is none.
  team_id create(std::string_view name, std::span<const rank_id> ranks);
  void destroy(team_id id);

  /// Returns the team, with a communicator of its own, of those `ranks` that are left of a team.
  team_id survivors_of(team_id id, const std::vector<rank_id>& ranks);
  /// Destroys the teams of survivors with that name, or with any.
  void destroy_survivor_teams(std::optional<std::string_view> name = {});

  // Entries.

  void add_entry(team_id id) { ++teams_[id].entries; }
  void remove_entry(team_id id) {
    if (--teams_[id].entries == 0 && teams_[id].destroyed)
      todo_.serve_team_later(id);
  }

  void enqueue(entry& e) {
    e.move_to(stage::queued);
    e.position = teams_[e.job.team].work.queue.add({.entry = e.index, .turn = e.turn()});
    todo_.serve_team_later(e.job.team);
  }
  void leave_queue(const entry& e) { teams_[e.job.team].work.queue.remove(e.position); }

  /// Returns the batch for the entries that are launched next, or `none` if they must wait.
  std::uint32_t free_batch(team_id id) const {
    if (teams_[id].state != team_record::phase::connected)
      return none;
    const auto most = hardware_.engine().most_batches;
    for (std::uint32_t batch = 0; batch < most; ++batch) {
      if (teams_[id].batches[batch] == 0)
        return batch;
    }
    return most == 0 ? 0 : none;
  }

  /// Takes an entry that the window has room for out of the queue, or returns null.
  entry* take_next(team_id id) {
    auto& team = teams_[id];
    return team.work.queue.empty() || full(team) ? nullptr
                                                 : &entries_[team.work.queue.take_front()];
  }

  void note_running(entry& e, std::uint32_t batch) {
    auto& team = teams_[e.job.team];
    team.comm.running.begin(clock_, settings_.run_limit);
    team.work.load += e.weight;
    ++team.batches[e.batch = batch];
  }

  void note_finished(const entry& e) {
    auto& team = teams_[e.job.team];
    if (e.comm_number != team.comm.id.number) [[unlikely]] {
      find(teams_, e.comm())->running.end(clock_);
      todo_.serve_team_later(e.job.team);
      return;
    }
    team.comm.running.end(clock_);
    team.failures = 0;
    team.workers_replaced = false;
    team.most_running = std::min(2 * team.most_running, most_in_window);
    team.work.load -= e.weight;
    --team.batches[e.batch];
    if (!team.work.queue.empty())
      todo_.serve_team_later(e.job.team);
  }

  // Communicators. `last_attempt` is the last that any worker has been sent.

  /// Closes what has finished, and then frees the slot of a destroyed team that has no entries, or
  /// connects a team that can be.
  void maintain(team_id id, std::uint64_t last_attempt) {
    if (!teams_[id].finishing.empty()) [[unlikely]]
      close_finished(id, last_attempt);
    if (teams_[id].destroyed && teams_[id].entries == 0)
      free_slot(id, last_attempt);
    else if (teams_[id].state == team_record::phase::disconnected)
      try_to_connect(id);
  }

  /// Returns the team's present communicator, and those that are finishing.
  std::vector<comm_id> communicators_of(team_id id) const;
  /// Returns those of all teams that have a worker for which `counts` is true.
  std::vector<comm_id> communicators_with(const std::function<bool(worker_id)>& counts) const;
  /// Returns null if the communicator has been given up. `comm` is untrusted.
  const communicator* find(comm_id comm) const { return find(teams_, comm); }
  bool is_present(comm_id comm) const { return comm.number == teams_[comm.team].comm.id.number; }

  /// The team's next communicator may connect while the fence round this one's attempts is closing.
  void give_up(comm_id comm, std::uint64_t last_attempt);
  /// Lets what runs on the communicator finish, and has the team connect another for the rest.
  void wind_down(comm_id comm);

  void on_connected(worker_id worker, comm_id comm);
  void on_rendezvous(worker_id worker, comm_id comm, byte_view data);

  /// Returns an id for a communicator of the standby set.
  comm_id reserve_id(team_id id) { return {id, ++teams_[id].last_number}; }
  /// Keeps the team from connecting, or lets it again.
  void await_standby(team_id id, bool awaits);
  /// Gives a team that is disconnected a communicator that is connected.
  void adopt(comm_id comm, std::vector<worker_id> workers);

  /// A communicator has been closed, or a worker has exited.
  void note_release();
  /// With `explains_failures`, the end of the rank's last worker accounts for its teams' failures.
  void worker_ready(rank_id rank, bool explains_failures);

  // Failures that may have no dead worker behind them.

  void announce_failure(team_id id, rank_id reporter, const std::string& cause, bool spare = false);
  /// Rebuilding cannot be trusted to cure such failures, so after a few in a row this returns the
  /// failure that the waiting requests are to hear.
  std::optional<failure> count_failure(team_id id, rank_id reporter, const std::string& cause,
                                       shortage lacks);
  /// Returns whether the team's workers are now to be replaced, which is done once for such a run.
  bool decide_to_replace_workers(team_id id);

  bool connect_overdue(team_id id) {
    return teams_[id].state == team_record::phase::connecting && clock_.due(teams_[id].connect_by);
  }
  bool stalled(comm_id comm) { return find(comm)->running.stalled(clock_, settings_.run_limit); }
  /// Gives a stalled communicator more time if it is `held_up` by another, or was at the last
  /// check. Returns whether it has done so.
  bool excuse_stall(comm_id comm, bool held_up);
  void postpone_limits(duration span);

  void check_invariants(entry_list open) const;

private:
  static bool full(const team_record& team) {
    return team.work.load >= collective_window || team.comm.running.open() >= team.most_running;
  }

  template <class Teams>
  static auto find(Teams& teams, comm_id comm) -> decltype(&teams.front().comm) {
    if (comm.team >= teams.size() || comm.number == 0)
      return nullptr;
    auto& team = teams[comm.team];
    if (team.comm.id == comm)
      return &team.comm;
    const auto old = std::ranges::find(team.finishing, comm, &communicator::id);
    return old == team.finishing.end() ? nullptr : &*old;
  }

  std::optional<failure> find_named(std::string_view name, team_id& id) const;
  team_id add(std::string_view name, std::span<const rank_id> ranks);
  void free_slot(team_id id, std::uint64_t last_attempt);
  void try_to_connect(team_id id);
  void note_connected(team_id id);
  communicator take_present(team_id id);
  void close_finished(team_id id, std::uint64_t last_attempt);
  void disconnect(const communicator& gone, std::uint64_t last_attempt);

  const config& settings_;
  const hardware_facts& hardware_;
  const worker_table& workers_;
  ledger_clock& clock_;
  agenda& todo_;
  entry_table& entries_;
  fence_tracker& fences_;
  command_sink& commands_;
  reply_sink& replies_;

  std::vector<team_record> teams_;
  std::map<std::string, team_id, std::less<>> names_;
};

} // namespace regroup::runtime
