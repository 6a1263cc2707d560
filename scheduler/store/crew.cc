#include "scheduler/store/crew.h"

#include <algorithm>

#include "base/error.h"

namespace congru {
namespace {

constexpr double kLastWordsSeconds = 3;
constexpr double kRemarkSeconds = 30;

}  // namespace

Crew::Crew(const Job& job, const Plan& plan, HostRegistry& registry, Network& network, Observer& observer,
           std::string working_folder)
    : cluster_(job.cluster),
      registry_(registry),
      network_(network),
      observer_(observer),
      store_(job, plan, network),
      ranks_running_(cluster_.workers),
      remark_after_(kRemarkSeconds) {
  RankSetup setup{.workers = cluster_.workers, .working_folder = std::move(working_folder)};
  for (const PlacedTask& task : plan.tasks) {
    const Member& member = members_[task.id] = {plan.hosts[task.host].name, registry.next_incarnation()};
    setup.gpus = task.gpus;
    setup.threads = task.threads.value_or(1);
    const bool is_rank = task.id.role == RoleKind::kWorker;
    network.send(registry.agent_of(member.host).value(),
                 Spawn{{task.id, member.incarnation}, is_rank ? std::optional(setup) : std::nullopt});
  }
}

std::string Crew::name_of(TaskId task) const {
  return task.name() + (cluster_.launcher == Launcher::kLocal ? "" : " on " + members_.at(task).host);
}

bool Crew::is_done(TaskId task) const {
  return task.role == RoleKind::kWorker && store_.is_finished(task.rank);
}

void Crew::receive(TaskId from, Message message) {
  if (stopped_) return;
  try {
    if (from.role == RoleKind::kAgent) {
      from_agent(from, message);
    } else if (members_.contains(from)) {
      from_task(from, std::move(message));
    }
  } catch (const std::runtime_error& error) {
    fail(error.what());
  }
  stop_if_over();
}

void Crew::from_agent(TaskId agent, const Message& message) {
  if (const auto* printed = std::get_if<Printed>(&message)) return observer_.printed(*printed);
  if (const auto* exited = std::get_if<Exited>(&message)) return on(*exited);
  const HostRegistry::Event event = registry_.receive(agent, message);
  const auto runs_there = [&](const auto& entry) {
    return entry.second.host == event.host && !entry.second.ended;
  };
  if (event.kind == HostRegistry::Event::kLeft && std::ranges::any_of(members_, runs_there))
    fail(fmt::format("host {} was lost: {}", event.host, event.remark));
}

void Crew::on(const Exited& exited) {
  const TaskId task = exited.peer.task;
  if (!members_.contains(task) || std::exchange(members_.at(task).ended, true)) return;
  if (task.role == RoleKind::kWorker) --ranks_running_;
  if (task.role == RoleKind::kServer || !exited.succeeded)
    return lose(task, fmt::format("{} failed: {}", name_of(task), exited.how));
  if (!failure_) signalled_ ? store_.let_go(task.rank) : store_.on_exit(task.rank);
}

void Crew::from_task(TaskId task, Message message) {
  silent_seconds_ = 0;
  remark_after_ = kRemarkSeconds;
  std::visit(Overloaded{[&](const Hello& hello) { on_hello(task, hello); },
                        [&](const Failed& failed) {
                          lose(task, fmt::format("{}: {}", name_of(task), failed.reason));
                        },
                        [&](const Lost& lost) {
                          if (!is_done(task))
                            lose(task, fmt::format("{} was lost: {}", name_of(task), lost.how));
                        },
                        [&](const Unreachable& report) {
                          if (!members_.contains(report.peer.task) || is_done(report.peer.task)) return;
                          lose(report.peer.task, fmt::format("{} has lost {}: {}", name_of(task),
                                                             name_of(report.peer.task), report.how));
                        },
                        [](const auto& /*other*/) {}},
             std::as_const(message));
  if (!failure_) store_.receive(task, std::move(message));
}

void Crew::on_hello(TaskId task, const Hello& hello) {
  Member& member = members_.at(task);
  if (std::exchange(member.hello, hello)) return;
  if (failure_) network_.send(task, Failed{*failure_});
  if (task.role == RoleKind::kServer) {
    servers_.push_back({{task, member.incarnation}, hello.address});
    if (std::ssize(servers_) == cluster_.servers) store_.set_servers(servers_);
  }
  std::vector<RunningTask> running;
  for (const auto& [id, one] : members_) {
    if (one.hello) running.push_back({id, one.host, *one.hello});
  }
  observer_.tasks_changed(running);
}

void Crew::tick(double now) {
  if (stopped_) return;
  silent_seconds_ += std::min(now - std::exchange(now_, now), kLongestTick);
  if (std::ssize(servers_) < cluster_.servers && silent_seconds_ > cluster_.start_seconds)
    fail("a server was started, but never reported; see the logs");
  if (silent_seconds_ > std::min(remark_after_, cluster_.stall_seconds) && !failure_) {
    const std::string awaited = store_.awaited();
    if (!awaited.empty() && silent_seconds_ > cluster_.stall_seconds)
      fail(fmt::format(
          "the run has waited {} seconds for {}; if that may take longer, raise cluster.stall_seconds",
          cluster_.stall_seconds, awaited));
    if (!awaited.empty() && !failure_) observer_.noted("waiting for " + awaited);
    remark_after_ = silent_seconds_ + kRemarkSeconds;
  }
  stop_if_over();
}

void Crew::interrupt(int signal) {
  if (std::exchange(signalled_, true) || stopped_) return;
  deadline_ = deadline_.value_or(now_ + cluster_.timeout_seconds);
  for (const auto& [task, member] : members_) {
    const std::optional<TaskId> agent = registry_.agent_of(member.host);
    if (task.role == RoleKind::kWorker && agent) network_.send(*agent, Kill{task, signal});
  }
}

void Crew::lose(TaskId task, const std::string& reason) {
  signalled_&& task.role == RoleKind::kWorker && !failure_ ? store_.let_go(task.rank) : fail(reason);
}

void Crew::fail(const std::string& reason) {
  if (failure_) return;
  failure_ = reason;
  deadline_ = now_ + kLastWordsSeconds;
  for (Index rank = 0; rank < cluster_.workers; ++rank) network_.send(worker_id(rank), Failed{reason});
}

void Crew::stop_if_over() {
  if (ranks_running_ > 0 && (!deadline_ || now_ < *deadline_)) return;
  stopped_ = true;
  for (Index server = 0; server < cluster_.servers; ++server) network_.send(server_id(server), Stop{});
  if (failure_ && !signalled_) throw Error("{}", *failure_);
  if (failure_) observer_.noted("error: " + *failure_);
}

}  // namespace congru
