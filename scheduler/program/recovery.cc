#include "scheduler/program/recovery.h"

#include <fmt/format.h>

#include <utility>

namespace congru {
namespace {

// An agent's word of an exit can overtake the rank's own last messages, which come on another link.
constexpr double kLastMessageSeconds = 0.3;

bool is_rank(const LostTask& lost_task) { return lost_task.task.role == RoleKind::kWorker; }

// As opposed to a lost server, or a rank that was killed or cut off.
bool is_programs_own_doing(const LostTask& lost_task) {
  return is_rank(lost_task) && lost_task.cause != LostTask::kKilled &&
         lost_task.cause != LostTask::kUnreachable;
}

}  // namespace

Recovery::Verdict Recovery::judge(const LostTask& lost_task, const Situation& situation, double now) {
  const LostTask::Cause cause = lost_task.cause;
  if (situation.rank_finished && (cause == LostTask::kExited || cause == LostTask::kUnreachable))
    return Verdict::kIgnore;
  if (is_rank(lost_task) && cause == LostTask::kExited && !situation.started)
    return Verdict::kRankHasFinished;
  // A rank that was cut off from the scheduler exits with an error too, and cannot say why.
  const bool worth_another_try =
      has_started_ && !situation.rank_finished && (situation.in_loop || cause == LostTask::kExitedWithError);
  if (on_ && !situation.run_is_ending && (!is_programs_own_doing(lost_task) || worth_another_try))
    return Verdict::kReplace;
  const bool exited = cause != LostTask::kReportedError && cause != LostTask::kUnreachable;
  const bool may_have_more_to_say =
      is_rank(lost_task) && exited && situation.started && !situation.rank_finished;
  pending_.push_back({lost_task, now + (may_have_more_to_say ? kLastMessageSeconds : 0)});
  return Verdict::kDoNotReplace;
}

std::optional<LostTask> Recovery::take_due(double now) {
  if (pending_.empty() || pending_.front().due > now) return std::nullopt;
  LostTask lost_task = std::move(pending_.front().lost_task);
  pending_.pop_front();
  return lost_task;
}

std::string failure_of(const LostTask& lost_task) {
  const auto& [task, name, cause, how] = lost_task;
  if (cause == LostTask::kReportedError) return fmt::format("{}: {}", name, how);
  if (cause == LostTask::kUnreachable) return fmt::format("{} was lost: {}", name, how);
  if (cause != LostTask::kExited || !is_rank(lost_task)) return fmt::format("{} failed: {}", name, how);
  return name +
         " exited while its Store was open, so its last pushes may be lost; let the Store go out of scope "
         "first";
}

}  // namespace congru
