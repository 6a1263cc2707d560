#include <map>

#include "comm/sockets.h"
#include "launch/run/clusters.h"
#include "launch/run/process.h"
#include "launch/run/task_process.h"
#include "launch/temporary_folder.h"
#include "ops/error.h"

namespace congru {
namespace {

// How soon a signal or a dead task is noticed.
constexpr std::chrono::milliseconds kTick{20};
constexpr double kExitSeconds = 5;

}  // namespace

Outcome run_local_cluster(const RunSpec& run, Observer& observer, const StopRequested& stop_requested,
                          const Path& log_folder) {
  // Not under TMPDIR, which can be longer than the 107 bytes that a socket's path may have.
  const TemporaryFolder socket_folder("/tmp");
  Sockets sockets(kScheduler);
  sockets.listen(socket_address(socket_folder.path(), kScheduler));
  Scheduler scheduler(run, sockets, observer);

  const auto log_of = [&](TaskId task) { return log_folder / (file_stem(task) + ".log"); };
  std::map<TaskId, Process> processes;
  for (const TaskId task : tasks_of(run.job.cluster)) {
    processes.try_emplace(task, task_command_line(task, socket_folder.path()), log_of(task), log_of(task));
  }

  Stopwatch since_roll_call;
  for (const Stopwatch clock; !scheduler.stopped();) {
    if (since_roll_call.seconds() > std::chrono::duration<double>(kTick).count()) {
      since_roll_call = {};
      for (auto& [task, process] : processes) {
        if (const std::optional<int> status = process.status()) {
          scheduler.lose(task,
                         fmt::format("{}; its log is {}", describe_end(*status), log_of(task).string()));
        }
      }
    }
    std::optional<Envelope> envelope = sockets.receive(kTick);
    scheduler.tick(clock.seconds());
    if (stop_requested()) scheduler.interrupt();
    if (envelope) scheduler.receive(envelope->from, std::move(envelope->message));
  }
  const Stopwatch leaving;
  for (auto& entry : processes) entry.second.wait(kExitSeconds - leaving.seconds());
  return {scheduler.finished(), scheduler.last_checkpoint()};
}

}  // namespace congru
