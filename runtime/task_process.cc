#include "runtime/task_process.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/console.h"
#include "base/error.h"
#include "base/signals.h"
#include "comm/messages/codec.h"
#include "comm/net/endpoint.h"
#include "runtime/descendants.h"
#include "runtime/rank_process.h"
#include "runtime/task.h"

namespace congru {
namespace {

constexpr std::chrono::milliseconds kIdleWait{50};

// Every step makes and frees the same messages. Returning their memory would cost a page fault for each 4
// KiB.
void keep_freed_memory() {
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

Hello listen(Peer self, const Assignment& assignment, Endpoint& network) {
  Hello hello{.pid = ::getpid()};
  if (self.task.role != RoleKind::kServer) return hello;
  const LinkSettings& link_settings = assignment.link_settings;
  hello.address.socket = Path(assignment.socket_folder) / file_stem(self.task);
  network.listen_locally(hello.address.socket);
  if (link_settings.between_hosts) {
    hello.address.hosts = link_settings.addresses;
    hello.address.port =
        network.listen_remotely(link_settings.interface, link_settings.ports, link_settings.encrypt);
  }
  return hello;
}

// It waits after sending the error. Otherwise the message could be lost, or arrive after the news of the
// exit.
void report(const char* error, Endpoint& network) {
  constexpr double kPatienceSeconds = 10;
  network.send(kScheduler, Failed{error});
  for (const Stopwatch watch; watch.seconds() < kPatienceSeconds;) {
    const std::optional<Incoming> incoming = network.receive(kIdleWait);
    if (incoming && incoming->from == kScheduler && std::holds_alternative<Lost>(incoming->message)) return;
  }
}

}  // namespace

std::string file_stem(TaskId task) {
  std::string stem = task.name();
  std::ranges::replace(stem, '/', '-');
  return stem;
}

int run_task(const std::vector<std::string>& rank_command) {
  const Envelope envelope = decode({read_file("/dev/stdin")});
  const auto& assignment = std::get<Assignment>(envelope.message);
  const Peer self = envelope.to;
  // Only the scheduler acts on a signal, and a task does not outlive its agent.
  block_stop_signals();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != assignment.agent_pid) return 1;
  if (assignment.rank) kill_marked_after(static_cast<pid_t>(assignment.agent_pid));
  if (assignment.rank) become_rank(self.task.rank, *assignment.rank, rank_command);
  keep_freed_memory();

  Console log;
  log.say(fmt::format("{} started as process {}", self.task.name(), ::getpid()));
  Endpoint network(Secret(assignment.secret, "the assignment"), envelope.run, self,
                   assignment.socket_threads);
  network.set_link_settings(assignment.link_settings, assignment.socket_folder);
  network.call_scheduler(assignment.scheduler);
  // The task lives outside the `try`, so an error is reported before its devices are closed. A stuck GPU
  // would block that.
  Task task(self.task, network);
  try {
    network.send(kScheduler, listen(self, assignment, network));
    while (!task.end()) {
      const auto wait = task.has_background_work() ? kBackgroundPoll : kIdleWait;
      std::optional<Incoming> incoming = network.receive(task.work() ? std::chrono::milliseconds(0) : wait);
      if (incoming) task.receive(incoming->from, std::move(incoming->message));
    }
  } catch (const std::exception& error) {
    log.say(fmt::format("error: {}", error.what()));
    report(error.what(), network);
    return 1;
  }
  if (task.end()->empty()) return 0;
  throw Error("the scheduler was lost: {}", *task.end());
}

}  // namespace congru
