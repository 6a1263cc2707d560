#include "launch/run/task_process.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "comm/heartbeats.h"
#include "comm/sockets.h"
#include "launch/console.h"
#include "launch/run/signals.h"
#include "launch/run/task.h"
#include "ops/error.h"

namespace congru {
namespace {

constexpr std::chrono::milliseconds kIdleWait{500};

// Every step makes and frees the same messages. Returning their memory would cost a page fault for each 4
// KiB.
void keep_freed_memory() {
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

void serve(TaskId id, const TaskOptions& options, Sockets& sockets, Heartbeats& heartbeats, Task& task) {
  Hello hello{.pid = ::getpid()};
  if (id.role == RoleKind::kServer) {
    hello.address = socket_address(options.socket_folder, id);
    sockets.listen(hello.address);
  }
  sockets.send(kScheduler, hello);

  while (!task.stopped()) {
    heartbeats.check();
    std::optional<Envelope> envelope =
        sockets.receive(task.work() ? std::chrono::milliseconds(0) : kIdleWait);
    if (!envelope) continue;
    if (const auto* start = std::get_if<Start>(&envelope->message);
        start != nullptr && hello.address.empty()) {
      Index rank = 0;
      for (const std::string& address : start->server_addresses) sockets.connect(server_id(rank++), address);
    }
    task.receive(envelope->from, std::move(envelope->message));
  }
}

}  // namespace

std::vector<std::string> task_command_line(TaskId task, const Path& socket_folder) {
  return {std::filesystem::read_symlink("/proc/self/exe"), kTaskCommand, task.name(), socket_folder,
          std::to_string(::getpid())};
}

std::string file_stem(TaskId task) {
  std::string stem = task.name();
  std::ranges::replace(stem, '/', '-');
  return stem;
}

std::string socket_address(const Path& socket_folder, TaskId task) {
  return "ipc://" + (socket_folder / file_stem(task)).string();
}

int run_task(const TaskOptions& options) {
  const std::optional<TaskId> id = TaskId::parse(options.name);
  if (!id || *id == kScheduler) throw UsageError("{} is not a worker or a server", options.name);
  // Only the scheduler acts on a signal, and a task does not outlive it.
  block_stop_signals();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != options.parent) return 1;
  keep_freed_memory();

  Console log;
  log.say(fmt::format("{} started as process {}", options.name, ::getpid()));
  const std::string scheduler = socket_address(options.socket_folder, kScheduler);
  Heartbeats heartbeats(*id, scheduler);
  Sockets sockets(*id);
  sockets.connect(kScheduler, scheduler);
  // Out here, so that an error is reported before the devices are closed, which a stuck GPU would hold up.
  Task task(*id, sockets);
  try {
    serve(*id, options, sockets, heartbeats, task);
    return 0;
  } catch (const std::exception& error) {
    log.say(fmt::format("error: {}", error.what()));
    sockets.send(kScheduler, Failed{error.what()});
    // To exit now might lose the reason. The scheduler ends this process once it has read it.
    std::this_thread::sleep_for(std::chrono::seconds(10));
    return 1;
  }
}

}  // namespace congru
