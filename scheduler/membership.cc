#include "scheduler/membership.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/wording.h"
#include "scheduler/rank_setup.h"

namespace congru {
namespace {

constexpr Index kMostRecoveries = 3;
constexpr double kLeastSpawnSeconds = 10;
constexpr double kLongestBackoffSeconds = 60;

}  // namespace

Membership::Membership(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer)
    : run_(run),
      registry_(registry),
      network_(network),
      observer_(observer),
      replanner_(run, registry, observer),
      start_{.job = run.job,
             .model_info = run.model_info,
             .token_folder = run.token_folder,
             .reporting = run.reporting,
             .traffic_only = run.traffic_only,
             .measures_links = run.measures_links} {
  follow_plan();
  // A host may have joined since the plan was made.
  hosts_changed_ = true;
}

void Membership::end_generation() {
  network_.enter(++start_.generation);
  for (auto& [task, member] : members_) member.state = std::min(member.state, State::kPresent);
  ready_workers_.clear();
  in_generation_ = loaded_ = false;
}

void Membership::begin_generation(const Slicing& slicing, SavedFiles checkpoint_files, Loading loading) {
  start_.steps_done = slicing.steps_done;
  start_.job.train.slices = slicing.slices;
  start_.job.train.batch = std::max(start_.job.train.batch, slicing.slices);
  start_.bound_slices = slicing.bound;
  start_.checkpoint_files = std::move(checkpoint_files);
  start_.loading = std::move(loading);
  in_generation_ = unsettled_ = true;
}

Membership::Member* Membership::find(Peer peer) {
  const auto found = members_.find(peer.task);
  const bool current = found != members_.end() && found->second.incarnation == peer.incarnation &&
                       found->second.state != State::kDown;
  return current ? &found->second : nullptr;
}

std::string Membership::name_of(const Member& member) const {
  const bool one_machine = cluster().launcher == Launcher::kLocal;
  return member.placed.id.name() + (one_machine ? "" : " on " + member.host);
}

void Membership::receive(TaskId from, const Message& message) {
  if (from.role == RoleKind::kAgent) {
    const auto* exited = std::get_if<Exited>(&message);
    return exited != nullptr ? on(*exited) : on(registry_.receive(from, message));
  }
  const auto found = members_.find(from);
  if (found == members_.end()) return;
  Member& member = found->second;
  std::visit(Overloaded{[&](const Hello& hello) { on(member, hello); },
                        [&](const Ready& ready) { on(member, ready); },
                        [&](const Lost& lost) {
                          if (find({from, lost.incarnation}) != nullptr)
                            lose(member, LostTask::kUnreachable, lost.how);
                        },
                        [&](const Unreachable& report) { on(member, report); },
                        [&](const Failed& failed) {
                          // A fault of one worker's GPU need not be the others'. One of all ends the run soon
                          // enough.
                          if (is_rank(from) || (ever_loaded_ && !holds_shard(from)))
                            return lose(member, LostTask::kReportedError, failed.reason);
                          throw Error("{}: {}", name_of(member), failed.reason);
                        },
                        [](const auto& /*other*/) {}},
             message);
}

void Membership::on(const Exited& exited) {
  Member* member = find(exited.peer);
  if (member == nullptr) return;
  constexpr std::array kCauses{LostTask::kKilled, LostTask::kExitedWithError, LostTask::kExited};
  lose(*member, kCauses.at(exited.status), exited.how);
}

void Membership::on(Member& member, const Hello& hello) {
  if (member.state != State::kSpawned || member.hello) return;
  member.hello = hello;
  if (!is_rank(member.placed.id)) member.state = State::kPresent;
  unsettled_ = true;
  publish();
}

void Membership::on(Member& member, const Ready& ready) {
  if (member.state != State::kLoading) return;
  // A task says the same again in each generation.
  for (const std::string& note : ready.notes) {
    const auto [line, fresh] = notes_passed_on_.insert(fmt::format("{}: {}", name_of(member), note));
    if (fresh) observer_.noted(*line);
  }
  member.state = State::kReady;
  member.failed_starts = 0;
  if (member.placed.id.role == RoleKind::kWorker) ready_workers_.insert(member.placed.id.rank);
  unsettled_ = true;
}

void Membership::on(const HostRegistry::Event& event) {
  if (event.kind == HostRegistry::Event::kNone) return;
  if (event.kind == HostRegistry::Event::kRefused) return observer_.noted("warning: " + event.remark);
  hosts_changed_ = unsettled_ = true;
  if (event.kind == HostRegistry::Event::kArrived) {
    observer_.noted(fmt::format("host {} has joined", event.host));
    if (!event.remark.empty()) observer_.noted("warning: " + event.remark);
    return;
  }
  observer_.noted(fmt::format("host {} was lost: {}", event.host, event.remark));
  for (auto& [task, member] : members_) {
    if (member.host != event.host) continue;
    // A task of Congru's own that has not reported yet has done nothing.
    if (member.state >= (runs_program() ? State::kSpawned : State::kPresent))
      lose(member, LostTask::kKilled, "its host was lost");
    if (member.not_replaced) continue;
    take_down(member);
    member.due = 0;
  }
}

// Whichever end noticed, it is the worker that goes: that costs no rollback.
void Membership::on(Member& reporter, const Unreachable& report) {
  Member* other = find(report.peer);
  if (other == nullptr || other->not_replaced) return;
  if (reporter.placed.id.role == RoleKind::kServer) {
    if (report.peer.task.role == RoleKind::kWorker)
      lose(*other, LostTask::kUnreachable,
           fmt::format("its link to {} failed: {}", name_of(reporter), report.how));
    return;
  }
  if (!ever_loaded_ && reporter.state == State::kLoading && reporter.host != other->host) {
    throw Error(
        "host {} reaches the scheduler but not {} ({}); let cluster.ports through the firewalls between the "
        "hosts, or give host {} an `address` that the others reach",
        reporter.host, name_of(*other), report.how, other->host);
  }
  lose(reporter, LostTask::kUnreachable,
       fmt::format("its link to {} failed: {}", name_of(*other), report.how));
}

void Membership::lose(Member& member, LostTask::Cause cause, const std::string& how) {
  const bool process_ended = cause != LostTask::kReportedError && cause != LostTask::kUnreachable;
  if (member.ended || (member.not_replaced && !process_ended)) return;
  const LostTask lost_task{member.placed.id, name_of(member), cause, how};
  if (client_->replaces(lost_task)) return replace(lost_task);
  member.not_replaced = true;
  member.ended = process_ended;
}

void Membership::replace(const LostTask& lost_task) {
  const TaskId task = lost_task.task;
  Member& member = members_.at(task);
  const std::string account = fmt::format("{} was lost: {}", lost_task.name, lost_task.how);
  observer_.lost(task);
  // While others train, a worker that cannot start harms nothing. It is tried less and less often.
  // A user's program needs all its ranks in the end.
  const bool harmless = loaded_ && member.state != State::kReady && !ready_workers_.empty() && !is_rank(task);
  take_down(member);
  if (harmless) {
    member.due = now_ + std::min(kLongestBackoffSeconds, std::exp2(member.failed_starts++) - 1);
  } else if (++restarts_[task] > kMostRecoveries || rollbacks_ > kMostRecoveries) {
    throw Error(
        "{}. The run has recovered {} times without getting any further, so it ends; the tasks' logs may say "
        "why",
        account, kMostRecoveries);
  }
  observer_.noted(account);
  publish();
}

void Membership::take_down(Member& member) {
  const TaskId task = member.placed.id;
  if (std::exchange(member.state, State::kDown) == State::kDown) return;
  member.due = now_;
  member.hello.reset();
  member.local_rank.reset();
  member.not_replaced = member.ended = false;
  network_.send(task, Stop{});  // Its agent may be the one that is gone.
  network_.disconnect({task, member.incarnation});
  if (const auto agent = registry_.agent_of(member.host)) network_.send(*agent, Kill{task});
  if (task.role == RoleKind::kWorker && ready_workers_.erase(task.rank) > 0)
    lost_work_.workers.push_back(task.rank);
  if (holds_shard(task)) {
    lost_work_.shard = true;
    if (std::exchange(loaded_, false)) ++rollbacks_;
  }
  unsettled_ = true;
}

std::optional<Problem> Membership::declare(const Declare& declare) {
  start_.model_info = declare.model_info;
  start_.job.train = declare.train;
  return replanner_.declare(declare);
}

void Membership::admit(Index rank) {
  Member& member = members_.at(worker_id(rank));
  if (member.state == State::kSpawned) member.state = State::kPresent;
  unsettled_ = true;
}

void Membership::dismiss(Index rank) {
  Member& member = members_.at(worker_id(rank));
  member.not_replaced = true;
  network_.send(worker_id(rank), Stop{});
  network_.disconnect({worker_id(rank), member.incarnation});
  if (ready_workers_.erase(rank) > 0) lost_work_.workers.push_back(rank);
}

void Membership::restart_ranks() {
  for (auto& [task, member] : members_) {
    if (is_rank(task)) take_down(member);
  }
  publish();
}

void Membership::signal_ranks(int signal) {
  for (const auto& [task, member] : members_) {
    const std::optional<TaskId> agent = registry_.agent_of(member.host);
    if (is_rank(task) && agent) network_.send(*agent, Kill{task, signal});
  }
}

bool Membership::any_rank_runs() const {
  return std::ranges::any_of(members_,
                             [&](const auto& entry) { return is_rank(entry.first) && !entry.second.ended; });
}

void Membership::reset_recovery_counts() {
  restarts_.clear();
  rollbacks_ = 0;
}

void Membership::tick(double now) {
  const double unheeded = std::max(0.0, now - std::exchange(now_, now) - kLongestTick);
  replanner_.check_deadline(now);
  // This runs for every message, so it must not take longer with more tasks.
  if (all_present_ && !unsettled_) return;
  for (auto& [task, member] : members_) {
    member.due += unheeded;
    if (now < member.due) continue;
    // A user's program may take any time to make its Store.
    if (member.state == State::kSpawned && !is_rank(task))
      lose(member, LostTask::kUnreachable, "its process was started, but never reported");
    if (member.state == State::kDown) unsettled_ = true;
  }
}

void Membership::follow_hosts() {
  if (!hosts_changed_ || !client_->recovers()) return;
  hosts_changed_ = false;
  const Index workers = cluster().workers;
  replanner_.review(now_);
  lost_work_.ranks_changed |= runs_program() && cluster().workers != workers;
  follow_plan();
}

void Membership::settle() {
  if (!std::exchange(unsettled_, false)) return;
  spawn_tasks();
  loaded_ = in_generation_ && std::ranges::all_of(members_, [&](const auto& entry) {
              const auto& [task, member] = entry;
              return member.state == State::kReady || is_rank(task) ||
                     (!holds_shard(task) && (ever_loaded_ || !registry_.agent_of(member.host)));
            });
  ever_loaded_ |= loaded_;
  if (in_generation_) start_tasks();
  all_present_ =
      std::ranges::all_of(members_, [](const auto& entry) { return entry.second.state >= State::kPresent; });
}

void Membership::follow_plan() {
  std::map<TaskId, Member> before = std::exchange(members_, {});
  for (const PlacedTask& task : plan().tasks) {
    const std::string& host = plan().hosts[task.host].name;
    const auto found = before.find(task.id);
    const bool stays =
        found != before.end() && found->second.host == host && found->second.placed.gpus == task.gpus;
    // A rank that has finished has nothing to move.
    if (stays || (found != before.end() && found->second.ended)) members_.insert(before.extract(found));
    members_[task.id].placed = task;
    members_[task.id].host = host;
  }
  for (auto& [task, member] : before) {
    lost_work_.ranks_changed |= is_rank(task) && member.state != State::kDown;
    take_down(member);
  }
  unsettled_ = true;
  publish();
}

RankSetup Membership::setup_of(Member& rank) {
  // A rank that has moved here must not take the number of one that is running.
  std::set<Index> taken;
  for (const auto& [task, other] : members_) {
    if (other.local_rank && other.host == rank.host) taken.insert(*other.local_rank);
  }
  Index local_rank = 0;
  while (taken.contains(local_rank)) ++local_rank;
  rank.local_rank = local_rank;
  RankSetup setup = rank_setup(plan(), cluster(), rank.placed, local_rank);
  setup.working_folder = run_.program_folder.value();
  setup.meeting_point = registry_.meeting_point_on(members_.at(worker_id(0)).host);
  return setup;
}

void Membership::spawn_tasks() {
  for (auto& [task, member] : members_) {
    if (member.state != State::kDown || now_ < member.due) continue;
    const std::optional<TaskId> agent = registry_.agent_of(member.host);
    if (!agent) continue;
    member.state = State::kSpawned;
    member.incarnation = registry_.next_incarnation();
    // Where nothing is replaced, a slow start must not end the run.
    member.due = now_ + std::max(kLeastSpawnSeconds,
                                 runs_program() ? cluster().start_seconds : cluster().timeout_seconds);
    Spawn spawn{{task, member.incarnation}};
    // A worker needs most of its cores for computing. Within a host, nothing is encrypted.
    const Index threads = member.placed.threads.value_or(1) / (task.role == RoleKind::kWorker ? 4 : 1);
    if (plan().hosts.size() > 1) spawn.socket_threads = std::clamp<Index>(threads, 1, 8);
    if (is_rank(task)) spawn.rank = setup_of(member);
    network_.send(*agent, std::move(spawn));
  }
}

void Membership::start_tasks() {
  start_.servers.clear();
  for (const auto& [task, member] : members_) {
    if (holds_shard(task) && member.state < State::kPresent) return;
    if (task.role == RoleKind::kServer)
      start_.servers.push_back({{task, member.incarnation}, member.hello.value().address});
  }
  start_.job.cluster = cluster();
  for (auto& [task, member] : members_) {
    if (member.state != State::kPresent || (is_rank(task) && (!loaded_ || member.not_replaced))) continue;
    member.state = State::kLoading;
    start_.role = task.role;
    // A rank's store is on the host, whatever GPUs the rank has.
    start_.gpus = is_rank(task) ? std::vector<Index>{} : member.placed.gpus;
    start_.replicas = task.role == RoleKind::kWorker ? plan().replicas : 1;
    start_.threads = member.placed.threads.value_or(1);
    start_.has_own_cores = std::ranges::none_of(
        std::span(plan().tasks).first(cluster().workers),
        [host = member.placed.host](const PlacedTask& worker) { return worker.host == host; });
    start_.save_bytes =
        plan().tasks[task.rank + (task.role == RoleKind::kServer ? cluster().workers : 0)].save_bytes;
    network_.send(task, start_);
    if (is_rank(task)) on(member, Ready{});
  }
}

void Membership::publish() {
  std::vector<RunningTask> running;
  for (const auto& [task, member] : members_) {
    if (member.hello) running.push_back({task, member.host, *member.hello});
  }
  // A rank that never makes a Store is never heard of.
  ever_published_ |= runs_program() ? !running.empty() : running.size() == members_.size();
  if (ever_published_ || ever_loaded_) observer_.tasks_changed(running);
}

void Membership::tell_shards(const Message& message) const {
  for (Index shard = 0; shard < cluster().shards(); ++shard)
    network_.send(holder_of_shard(cluster(), shard), message);
}

void Membership::stop_tasks() {
  for (const auto& [task, member] : members_) {
    network_.send(task, Stop{});
    network_.disconnect({task, member.incarnation});
  }
}

std::string Membership::awaited() const {
  if (replanner_.lacks_hosts()) return "a host to come back";
  for (const State state : {State::kSpawned, State::kLoading}) {
    std::vector<std::string> names;
    for (const auto& [task, member] : members_) {
      if (member.state == state && !is_rank(task)) names.push_back(name_of(member));
    }
    if (!names.empty()) return listed(names) + (state == State::kSpawned ? " to start" : " to load");
  }
  return "";
}

}  // namespace congru
