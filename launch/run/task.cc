#include "launch/run/task.h"

namespace congru {

void Task::receive(TaskId from, Message message) {
  if (auto* start = std::get_if<Start>(&message)) return begin(std::move(*start));
  if (std::holds_alternative<Probe>(message)) return on_probe(from);
  if (std::holds_alternative<Stop>(message)) end_ = "";
  if (const auto* lost = std::get_if<Lost>(&message)) {
    if (from == kScheduler) end_ = lost->how;
    network_.send(kScheduler, Unreachable{{from, lost->incarnation}, lost->how});
  }
  if (assembly_ && !end_) assembly_->receive(from, std::move(message));
}

void Task::begin(Start start) {
  network_.enter(start.generation);
  unanswered_.clear();
  if (id_.role == RoleKind::kWorker) {
    for (const Contact& server : start.servers) {
      network_.connect(server);
      network_.send(server.peer.task, Probe{});
      unanswered_.insert(server.peer.task);
    }
  }
  assembly_.emplace(id_, network_, std::move(start)).build(equip_);
  if (unanswered_.empty()) network_.send(kScheduler, Ready{});
}

void Task::on_probe(TaskId from) {
  if (id_.role == RoleKind::kServer) return network_.send(from, Probe{});
  if (unanswered_.erase(from) > 0 && unanswered_.empty()) network_.send(kScheduler, Ready{});
}

}  // namespace congru
