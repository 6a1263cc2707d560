#include "launch/cluster/this_machine.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/signals.h"
#include "comm/messages/codec.h"
#include "comm/net/addresses.h"
#include "job/this_host.h"
#include "launch/cluster/allocation.h"
#include "runtime/contact_files.h"
#include "runtime/task_process.h"

namespace congru {
namespace {

std::string folder_problem(const Welcome& welcome) {
  const RunFolder folder(welcome.run_folder);
  // A network file system may show a new file a moment late.
  const double patience_seconds = welcome.needs_folder ? 3 : 0;
  for (const Stopwatch watch; read_contact(folder).run != welcome.run;
       std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    if (watch.seconds() >= patience_seconds) {
      return fmt::format(
          "the run folder {} is not shared with it: {} there; choose an --out on a file system that every "
          "host has at one path",
          folder.root().string(),
          ::access(folder.root().c_str(), F_OK) == 0 ? "it has other files" : "it does not exist");
    }
  }
  if (has_appeared(folder.logs()) && ::access(folder.logs().c_str(), W_OK) == 0) return "";
  return fmt::format(
      "it may not write in the run folder {}; run as one user on every host, and mount it for writing",
      folder.root().string());
}

Exited::Status kind_of_exit(int status) {
  // A shell that has started the program reports a signal in this way.
  if (!WIFEXITED(status) || WEXITSTATUS(status) == status_after(SIGKILL)) return Exited::kKilled;
  return status == 0 ? Exited::kSucceeded : Exited::kFailed;
}

}  // namespace

ThisMachine::ThisMachine(std::string name, const Secret& secret, const std::string& scheduler,
                         std::string route, std::vector<std::string> rank_command)
    : name_(std::move(name)),
      route_(std::move(route)),
      rank_command_(std::move(rank_command)),
      assignment_{secret.text(), scheduler, socket_folder_.path(), ::getpid()} {}

Offer ThisMachine::inspect(const Welcome& welcome) {
  welcome_ = welcome;
  LinkSettings& link_settings = assignment_.link_settings = welcome.link_settings;
  if (link_settings.between_hosts && link_settings.addresses.empty())
    link_settings.addresses = link_settings.interface.empty() ? own_addresses({name_, route_})
                                                              : std::vector{link_settings.interface};
  const std::string problem = folder_problem(welcome);
  shares_folder_ = problem.empty();
  Offer offer{this_host(welcome.device, welcome.spill_folder), welcome.needs_folder ? problem : ""};
  offer.found.cores =
      std::min(offer.found.cores.value(), allocated_cores().value_or(offer.found.cores.value()));
  if (rank_command_.empty()) return offer;
  // Ranks can be told only one address. Unless the job names it, the one that leads to the scheduler is best.
  const bool by_route = welcome.link_settings.addresses.empty() && !route_.empty() && !is_loopback(route_);
  const std::string other = link_settings.addresses.empty() ? "127.0.0.1" : link_settings.addresses.front();
  offer.meeting_point = {by_route ? route_ : other, meeting_port_.emplace().number()};
  return offer;
}

Path ThisMachine::log_of(TaskId task) const {
  return (shares_folder_ ? RunFolder(welcome_.run_folder).logs() : socket_folder_.path()) /
         (file_stem(task) + ".log");
}

void ThisMachine::start(const Spawn& spawn) {
  const TaskId task = spawn.peer.task;
  kill(task);
  assignment_.rank = spawn.rank;
  assignment_.socket_threads = spawn.socket_threads;
  Command command{.arguments = {own_program(), kTaskCommand, task.name()},
                  .output = log_of(task),
                  .input = encode({.run = welcome_.run, .to = spawn.peer, .message = assignment_}).fields};
  if (storage_variables().empty()) {
    for (const auto& [name, value] : welcome_.storage_variables) {
      if (name.starts_with("AWS_")) command.environment.push_back(fmt::format("{}={}", name, value));
    }
  }
  std::vector<std::string> marks;
  if (spawn.rank) {
    command.arguments.emplace_back("--");
    command.arguments.insert(command.arguments.end(), rank_command_.begin(), rank_command_.end());
    command.output.replace_extension(".out");
    command.environment.push_back(marks.emplace_back(new_mark()));
    // Those of a rank that was only just replaced go on.
    if (std::ranges::count(streams_, task, &Stream::rank) == 0) {
      streams_.push_back({task, false, FollowedLog(command.output)});
      streams_.push_back({task, true, FollowedLog(command.errors)});
    }
  }
  tasks_.try_emplace(task, spawn.peer.incarnation, std::move(marks), std::move(command));
}

void ThisMachine::signal(TaskId task, int number) {
  if (const auto found = tasks_.find(task); found != tasks_.end()) found->second.process.signal(number);
}

std::vector<Printed> ThisMachine::printed() {
  std::vector<Printed> all;
  streams_.remove_if([&](Stream& stream) {
    const bool ended = !tasks_.contains(stream.rank);
    for (std::string lines = stream.log.take(ended); !lines.empty();
         lines = ended ? stream.log.take(ended) : "")
      all.push_back({stream.rank, stream.errors, lines});
    return ended;
  });
  return all;
}

void ThisMachine::kill(TaskId task) {
  // Its successor needs its port and its GPU's memory. But one on a hung disk or driver may never go.
  constexpr double kPatienceSeconds = 2;
  auto node = tasks_.extract(task);
  if (!node) return;
  node.mapped().process.kill();
  if (!node.mapped().process.wait(kPatienceSeconds)) dying_.insert(std::move(node));
}

std::vector<Exited> ThisMachine::reap() {
  for (auto next = dying_.begin(); next != dying_.end();)
    next = next->second.process.status() ? dying_.erase(next) : std::next(next);
  std::vector<Exited> ended;
  for (auto& [task, running] : tasks_) {
    if (const std::optional<int> status = running.process.status()) {
      // The scheduler shows what a user's program prints.
      const std::string log =
          rank_command_.empty() && shares_folder_ ? "; its log is " + log_of(task).string() : "";
      ended.push_back({{task, running.incarnation}, describe_end(*status) + log, kind_of_exit(*status)});
    }
  }
  for (const Exited& exited : ended) tasks_.erase(exited.peer.task);
  return ended;
}

void ThisMachine::end_tasks(double seconds) {
  const Stopwatch watch;
  for (auto& entry : tasks_) entry.second.process.wait(seconds - watch.seconds());
  for (auto& entry : tasks_) entry.second.process.kill();
  tasks_.clear();
}

}  // namespace congru
