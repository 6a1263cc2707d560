#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "comm/net/links.h"
#include "runtime/task.h"
#include "scheduler/coordinator.h"

namespace congru {

// The coordinator and the one task that holds the shard, on the caller's thread and without sockets. For a
// user's program, the caller is the one rank.
class InProcessCluster {
 public:
  // Both must outlive it. The coordinator needs its client before the first `advance`.
  InProcessCluster(const RunSpec& run, Observer& observer);
  InProcessCluster(const InProcessCluster&) = delete;
  ~InProcessCluster();

  Coordinator& coordinator() { return coordinator_; }
  // Delivers one message, or does some work. It returns false if there was neither.
  bool advance();
  // Waits a moment if a save is under way, and returns whether one is.
  bool wait_for_background_work();

  Network& rank_network() { return of_rank_; }
  std::optional<Incoming> take_rank_message();
  // Is called with a signal that the coordinator passes on to the rank.
  std::function<void(int)> on_signal;

 private:
  struct Queued {
    TaskId to;
    Incoming incoming;
  };
  class Sender final : public Network {
   public:
    Sender(TaskId self, std::deque<Queued>& queue) : self_(self), queue_(queue) {}
    void send(TaskId to, Message message) override { queue_.push_back({to, {self_, std::move(message)}}); }
    bool allows_threads() const override { return true; }
    bool is_near(TaskId /*task*/) override { return true; }

   private:
    TaskId self_;
    std::deque<Queued>& queue_;
  };

  void act_as_agent(const Message& message);

  const RunSpec& run_;
  TaskId task_id_;
  std::deque<Queued> queue_;
  std::deque<Incoming> for_rank_;
  Sender of_scheduler_{kScheduler, queue_};
  Sender of_task_{task_id_, queue_};
  Sender of_rank_{worker_id(0), queue_};
  HostRegistry registry_;
  Coordinator coordinator_;
  std::unique_ptr<Task> task_;
  Stopwatch clock_;
};

}  // namespace congru
