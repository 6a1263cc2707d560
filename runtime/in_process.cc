#include "runtime/in_process.h"

#include <unistd.h>

#include <thread>

namespace congru {

InProcessCluster::InProcessCluster(const RunSpec& run, Observer& observer)
    : run_(run),
      task_id_(holder_of_shard(run.job.cluster, 0)),
      registry_({}, of_scheduler_),
      coordinator_(run, registry_, of_scheduler_, observer),
      task_(std::make_unique<Task>(task_id_, of_task_)) {
  registry_.admit(run.plan.hosts.front());
}

InProcessCluster::~InProcessCluster() {
  // After an error, GPUs are left for the process's end to close: a stuck one would keep the message back.
  if (std::uncaught_exceptions() > 0 && run_.plan.backend != Backend::kCpu) std::ignore = task_.release();
}

void InProcessCluster::act_as_agent(const Message& message) {
  if (const auto* spawn = std::get_if<Spawn>(&message))
    (spawn->rank ? of_rank_ : of_task_).send(kScheduler, Hello{.pid = ::getpid()});
  const auto* order = std::get_if<Kill>(&message);
  if (order != nullptr && order->signal && on_signal) on_signal(static_cast<int>(*order->signal));
}

bool InProcessCluster::advance() {
  coordinator_.tick(clock_.seconds());
  if (queue_.empty()) return task_->work();
  auto [to, incoming] = std::move(queue_.front());
  queue_.pop_front();
  if (to == kScheduler) {
    coordinator_.receive(incoming.from, std::move(incoming.message));
  } else if (to == task_id_) {
    task_->receive(incoming.from, std::move(incoming.message));
  } else if (to.role == RoleKind::kAgent) {
    act_as_agent(incoming.message);
  } else {
    for_rank_.push_back(std::move(incoming));
  }
  return true;
}

bool InProcessCluster::wait_for_background_work() {
  if (!coordinator_.has_background_work()) return false;
  std::this_thread::sleep_for(kBackgroundPoll / 2.0);
  return true;
}

std::optional<Incoming> InProcessCluster::take_rank_message() {
  if (for_rank_.empty()) return std::nullopt;
  Incoming incoming = std::move(for_rank_.front());
  for_rank_.pop_front();
  return incoming;
}

}  // namespace congru
