#include "runtime/in_process.h"

#include <unistd.h>

#include <deque>

#include "base/error.h"
#include "runtime/task.h"
#include "scheduler/scheduler.h"

namespace congru {
namespace {

// Holds what one of the two roles says to the other.
class Queue final : public Network {
 public:
  void send(TaskId to, Message message) override {
    if (to.role != RoleKind::kAgent) messages_.push_back(std::move(message));
  }

  bool deliver_one(TaskId from, Role& to) {
    if (messages_.empty()) return false;
    Message message = std::move(messages_.front());
    messages_.pop_front();
    to.receive(from, std::move(message));
    return true;
  }

 private:
  std::deque<Message> messages_;
};

}  // namespace

Outcome run_in_process(const RunSpec& run, Observer& observer, const Signals& signals) {
  Queue from_scheduler;
  Queue from_worker;
  HostRegistry registry({}, from_scheduler);
  registry.admit(run.plan.hosts.front());
  Scheduler scheduler(run, registry, from_scheduler, observer);
  // After an error, GPUs are left for the process's end to close: a stuck one would keep the message back.
  const auto close = [&](Task* done) {
    if (std::uncaught_exceptions() == 0 || run.plan.backend == Backend::kCpu) delete done;
  };
  const std::unique_ptr<Task, decltype(close)> owner(new Task(worker_id(0), from_worker), close);
  Task& task = *owner;
  from_worker.send(kScheduler, Hello{.pid = ::getpid()});
  for (const Stopwatch clock; !scheduler.stopped();) {
    scheduler.tick(clock.seconds());
    if (signals.received() != 0) scheduler.interrupt(signals.received());
    const bool moved = from_scheduler.deliver_one(kScheduler, task) ||
                       from_worker.deliver_one(worker_id(0), scheduler) || task.work();
    expect(moved, "the scheduler or the worker to have something to do");
  }
  return {scheduler.finished() ? 0 : signals.received(), scheduler.last_checkpoint()};
}

}  // namespace congru
