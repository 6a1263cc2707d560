#include "runtime/task.h"

#include "base/error.h"

namespace congru {

void Task::receive(TaskId from, Message message) try {
  const std::optional<Activity> activity = activity_of(message);
  outbox_.begin_span();
  handle(from, std::move(message));
  outbox_.end_span(activity);
} catch (const std::bad_alloc& error) {
  throw Error("{}", explain(error, serves_program_));
}

bool Task::work() try {
  outbox_.begin_span();
  const bool was_saving = has_background_work();
  if (end_ || !roles_ || !roles_->work()) return false;
  const Activity activity = id_.role == RoleKind::kWorker ? Activity::kCompute : Activity::kUpdate;
  const bool has_saved = was_saving && !has_background_work();
  outbox_.end_span(has_saved ? std::nullopt : std::optional(activity));
  return true;
} catch (const std::bad_alloc& error) {
  throw Error("{}", explain(error, serves_program_));
}

void Task::handle(TaskId from, Message message) {
  if (auto* start = std::get_if<Start>(&message)) return begin(std::move(*start));
  if (std::holds_alternative<Probe>(message)) return on_probe(from);
  if (std::holds_alternative<Stop>(message)) end_ = "";
  if (const auto* lost = std::get_if<Lost>(&message)) {
    if (from == kScheduler) end_ = lost->how;
    outbox_.send(kScheduler, Unreachable{{from, lost->incarnation}, lost->how});
  }
  if (roles_ && !end_) roles_->receive(from, std::move(message));
}

void Task::begin(Start start) {
  network_.enter(start.generation);
  serves_program_ |= start.bound_slices;
  outbox_.set_reporting(start.reporting);
  unanswered_.clear();
  if (id_.role == RoleKind::kWorker) {
    for (const Contact& server : start.servers) {
      network_.connect(server);
      outbox_.send(server.peer.task, Probe{});
      unanswered_.insert(server.peer.task);
    }
  }
  try {
    UnsavedWeights unsaved = roles_ ? roles_->weights_missing_for(start) : UnsavedWeights{};
    roles_.emplace(id_, outbox_, std::move(start)).build(std::move(unsaved));
  } catch (const DamagedSave& damage) {
    roles_.reset();
    return outbox_.send(kScheduler, Damaged{damage.what()});
  }
  if (unanswered_.empty()) outbox_.send(kScheduler, Ready{roles_->notes()});
}

void Task::on_probe(TaskId from) {
  if (id_.role == RoleKind::kServer) return outbox_.send(from, Probe{});
  if (unanswered_.erase(from) > 0 && unanswered_.empty()) outbox_.send(kScheduler, Ready{roles_->notes()});
}

}  // namespace congru
