#include <unistd.h>

#include <deque>

#include "launch/run/clusters.h"
#include "ops/error.h"

namespace congru {
namespace {

// Holds what one of the two roles says to the other.
class Queue final : public Outbox {
 public:
  void send(TaskId /*to*/, Message message) override { messages_.push_back(std::move(message)); }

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

Outcome run_in_process(const RunSpec& run, Observer& observer, const StopRequested& stop_requested,
                       const Task::Equip& equip) {
  Queue from_scheduler;
  Queue from_worker;
  Scheduler scheduler(run, from_scheduler, observer);
  // After an error, GPUs are left for the process's end to close: a stuck one would keep the message back.
  const auto close = [&](Task* done) {
    if (std::uncaught_exceptions() == 0 || run.plan.backend == Backend::kCpu) delete done;
  };
  const std::unique_ptr<Task, decltype(close)> owner(new Task(worker_id(0), from_worker, equip), close);
  Task& task = *owner;
  from_worker.send(kScheduler, Hello{.pid = ::getpid()});
  for (const Stopwatch clock; !scheduler.stopped();) {
    scheduler.receive(worker_id(0), Heartbeat{});
    scheduler.tick(clock.seconds());
    if (stop_requested()) scheduler.interrupt();
    const bool moved = from_scheduler.deliver_one(kScheduler, task) ||
                       from_worker.deliver_one(worker_id(0), scheduler) || task.work();
    expect(moved, "the scheduler or the worker to have something to do");
  }
  return {scheduler.finished(), scheduler.last_checkpoint()};
}

}  // namespace congru
