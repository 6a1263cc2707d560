#include "scheduler/membership.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

constexpr Index kMostRecoveries = 3;
constexpr double kLeastSpawnSeconds = 10;
constexpr double kLongestBackoffSeconds = 60;

}  // namespace

Membership::Membership(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer)
    : registry_(registry),
      network_(network),
      observer_(observer),
      replanner_(run, registry, observer),
      start_{.job = run.job,
             .model_info = run.model_info,
             .token_folder = run.token_folder,
             .reporting = run.reporting,
             .traffic_only = run.traffic_only} {}

void Membership::begin_generation(Index steps_done, std::vector<std::string> checkpoint_files) {
  start_.steps_done = steps_done;
  start_.checkpoint_files = std::move(checkpoint_files);
  network_.enter(++start_.generation);
  for (auto& [task, member] : members_) member.state = std::min(member.state, State::kPresent);
  ready_workers_.clear();
  loaded_ = false;
  unsettled_ = true;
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

// A task says the same again in each generation.
void Membership::pass_on_notes(const Member& member, const Ready& ready) {
  for (const std::string& note : ready.notes) {
    const auto [line, fresh] = notes_passed_on_.insert(fmt::format("{}: {}", name_of(member), note));
    if (fresh) observer_.noted(*line);
  }
}

void Membership::receive(TaskId from, const Message& message) {
  if (from.role == RoleKind::kAgent) {
    const auto* exited = std::get_if<Exited>(&message);
    if (exited == nullptr) return on(registry_.receive(from, message));
    if (Member* member = find(exited->peer)) lose(*member, exited->how);
    return;
  }
  const auto found = members_.find(from);
  if (found == members_.end()) return;
  Member& member = found->second;
  std::visit(Overloaded{[&](const Hello& hello) {
                          if (member.state != State::kSpawned) return;
                          member.hello = hello;
                          member.state = State::kPresent;
                          unsettled_ = true;
                          publish();
                        },
                        [&](const Ready& ready) {
                          if (member.state != State::kLoading) return;
                          pass_on_notes(member, ready);
                          member.state = State::kReady;
                          member.failed_starts = 0;
                          if (from.role == RoleKind::kWorker) ready_workers_.insert(from.rank);
                          unsettled_ = true;
                        },
                        [&](const Lost& lost) {
                          if (find({from, lost.incarnation}) != nullptr) lose(member, lost.how);
                        },
                        [&](const Unreachable& report) { on(from, report); },
                        [&](const Failed& failed) {
                          // A fault of one worker's GPU need not be the others'. One of all ends the run soon
                          // enough.
                          if (ever_loaded_ && !holds_shard(from)) return lose(member, failed.reason);
                          throw Error("{}: {}", name_of(member), failed.reason);
                        },
                        [](const auto& /*other*/) {}},
             message);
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
    if (member.state >= State::kPresent) lose(member, "its host was lost");
    take_down(member);
    member.due = 0;
  }
}

// Whichever end noticed, it is the worker that goes: that costs no rollback.
void Membership::on(TaskId from, const Unreachable& report) {
  Member& reporter = members_.at(from);
  Member* other = find(report.peer);
  if (other == nullptr) return;
  if (from.role == RoleKind::kServer) {
    if (report.peer.task.role == RoleKind::kWorker)
      lose(*other, fmt::format("its link to {} failed: {}", name_of(reporter), report.how));
    return;
  }
  if (!ever_loaded_ && reporter.state == State::kLoading && reporter.host != other->host) {
    throw Error(
        "host {} reaches the scheduler but not {} ({}); let cluster.ports through the firewalls between the "
        "hosts, or give host {} an `address` that the others reach",
        reporter.host, name_of(*other), report.how, other->host);
  }
  lose(reporter, fmt::format("its link to {} failed: {}", name_of(*other), report.how));
}

void Membership::lose(Member& member, const std::string& how) {
  const TaskId task = member.placed.id;
  const std::string loss = fmt::format("{} was lost: {}", name_of(member), how);
  observer_.lost(task);
  // While others train, a worker that cannot start harms nothing. It is tried less and less often.
  const bool harmless = loaded_ && member.state != State::kReady && !ready_workers_.empty();
  take_down(member);
  if (harmless) {
    member.due = now_ + std::min(kLongestBackoffSeconds, std::exp2(member.failed_starts++) - 1);
  } else if (++restarts_[task] > kMostRecoveries || rollbacks_ > kMostRecoveries) {
    throw Error(
        "{}. The run has recovered {} times without getting any further, so it ends; the tasks' logs may say "
        "why",
        loss, kMostRecoveries);
  }
  observer_.noted(loss);
  publish();
}

void Membership::take_down(Member& member) {
  const TaskId task = member.placed.id;
  if (std::exchange(member.state, State::kDown) == State::kDown) return;
  member.due = now_;
  network_.send(task, Stop{});  // Its agent may be the one that is gone.
  network_.disconnect({task, member.incarnation});
  if (const auto agent = registry_.agent_of(member.host)) network_.send(*agent, Kill{task});
  if (task.role == RoleKind::kWorker && ready_workers_.erase(task.rank) > 0)
    losses_.workers.push_back(task.rank);
  if (holds_shard(task)) {
    losses_.shard = true;
    if (std::exchange(loaded_, false)) ++rollbacks_;
  }
  unsettled_ = true;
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
    if (member.state == State::kSpawned) lose(member, "its process was started, but never reported");
    if (member.state == State::kDown) unsettled_ = true;
  }
}

void Membership::settle() {
  if (!std::exchange(unsettled_, false)) return;
  if (std::exchange(hosts_changed_, false)) {
    replanner_.review(now_);
    follow_plan();
  }
  spawn_tasks();
  start_tasks();
  loaded_ = std::ranges::all_of(members_, [&](const auto& entry) {
    const auto& [task, member] = entry;
    return member.state == State::kReady ||
           (!holds_shard(task) && (ever_loaded_ || !registry_.agent_of(member.host)));
  });
  ever_loaded_ |= loaded_;
  all_present_ =
      std::ranges::all_of(members_, [](const auto& entry) { return entry.second.state >= State::kPresent; });
}

void Membership::follow_plan() {
  std::map<TaskId, Member> before = std::exchange(members_, {});
  for (const PlacedTask& task : plan().tasks) {
    const std::string& host = plan().hosts[task.host].name;
    const auto found = before.find(task.id);
    if (found != before.end() && found->second.host == host && found->second.placed.gpus == task.gpus)
      members_.insert(before.extract(found));
    members_[task.id].placed = task;
    members_[task.id].host = host;
  }
  for (auto& entry : before) take_down(entry.second);
  // Shards move only in a generation that no task has been told of, so there is nothing to roll back.
  losses_.shard = false;
  publish();
}

void Membership::spawn_tasks() {
  for (auto& [task, member] : members_) {
    if (member.state != State::kDown || now_ < member.due) continue;
    const std::optional<TaskId> agent = registry_.agent_of(member.host);
    if (!agent) continue;
    member.state = State::kSpawned;
    member.incarnation = registry_.next_incarnation();
    member.due = now_ + std::max(kLeastSpawnSeconds, cluster().timeout_seconds);
    network_.send(*agent, Spawn{{task, member.incarnation}});
  }
}

void Membership::start_tasks() {
  start_.servers.clear();
  for (const auto& [task, member] : members_) {
    if (holds_shard(task) && member.state < State::kPresent) return;
    if (task.role == RoleKind::kServer)
      start_.servers.push_back({{task, member.incarnation}, member.hello.address});
  }
  start_.job.cluster = cluster();
  start_.shard_of_piece = plan().shard_of_piece;
  for (auto& [task, member] : members_) {
    if (member.state != State::kPresent) continue;
    member.state = State::kLoading;
    start_.role = task.role;
    start_.gpus = member.placed.gpus;
    start_.replicas = task.role == RoleKind::kWorker ? plan().replicas : 1;
    start_.threads = member.placed.threads.value_or(1);
    network_.send(task, start_);
  }
}

void Membership::publish() {
  std::vector<RunningTask> running;
  for (const auto& [task, member] : members_) {
    if (member.state >= State::kPresent) running.push_back({task, member.host, member.hello});
  }
  ever_published_ |= running.size() == members_.size();
  if (ever_published_ || ever_loaded_) observer_.tasks_changed(running);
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
      if (member.state == state) names.push_back(name_of(member));
    }
    if (!names.empty()) return listed(names) + (state == State::kSpawned ? " to start" : " to load");
  }
  return "";
}

}  // namespace congru
