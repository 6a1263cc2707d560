#include "scheduler/program/user_program.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

std::string rank_name(Index rank) { return fmt::format("rank {}", rank); }

}  // namespace

UserProgram::UserProgram(Coordinator& coordinator)
    : coordinator_(coordinator), membership_(coordinator.membership()), ending_(coordinator) {
  coordinator.serve(*this);
  coordinator.note_movement();
}

void UserProgram::receive(TaskId from, const Message& message) {
  if (const auto* answer = std::get_if<CheckFolder>(&message)) calls_.record(from, *answer);
  if (from.role != RoleKind::kWorker || from.rank >= ranks()) return;
  coordinator_.note_movement();
  std::visit(
      Overloaded{[&](const Hello& /*hello*/) { ending_.tell_of_failure(from.rank); },
                 [&](const Declare& declare) { declarations_[from.rank] = with_own_rules(declare); },
                 [&](const Call& call) { on(from.rank, call); },
                 [&](const Computed& computed) { on(from.rank, computed); }, [](const auto& /*other*/) {}},
      message);
}

void UserProgram::on(Index rank, const Call& call) {
  if (call.kind == Call::kFail) return fail(fmt::format("{} has failed: {}", rank_name(rank), call.failure));
  calls_.receive(rank, call);
}

void UserProgram::on(Index rank, const Computed& computed) {
  // A rank reports only how long it has waited for weights, and how long it has computed.
  const double now = coordinator_.now();
  const double began = now - computed.cost.seconds;
  coordinator_.observer().reported(
      worker_id(rank),
      {now,
       0,
       {{Activity::kPull, began - computed.cost.pull_seconds, began}, {Activity::kCompute, began, now}}});
  if (coordinator_.has_steps() && coordinator_.steps().bound() &&
      computed.attempt == coordinator_.steps().attempt(rank))
    recovery_.turn(false);
}

void UserProgram::advance() {
  while (const std::optional<LostTask> lost_task = recovery_.take_due(coordinator_.now())) act_on(*lost_task);
  if (const std::string reason = calls_.reason_to_restart(); !reason.empty() && !ending_.failed())
    recovers() ? restart(reason) : fail(reason);
  // A rank that had finished was killed, after a server that nobody needed any more.
  if (agreed_ && !coordinator_.has_steps() && !declarations_.empty() && recovers())
    restart("the servers hold nothing");
  if (!ending_.failed()) answer_declarations();
  const bool interrupted = coordinator_.signal() != 0;
  if (!ending_.failed() && calls_.advance_loop()) {
    if (interrupted)
      coordinator_.observer().noted(fmt::format(
          "stopped after step {}; {}", coordinator_.steps().steps_done(), calls_.loop()->what_is_kept()));
    if (const std::string problem = calls_.loop()->problem(); !interrupted && !problem.empty()) {
      ending_.fail(fmt::format("{}\n{}", problem, calls_.loop()->what_is_kept()));
    } else {
      interrupted ? ending_.end_loop() : calls_.end_loop();
    }
  }
  if (!ending_.failed() && !ending_.ends_loop()) calls_.answer();
  if (calls_.in_loop()) recovery_.turn(true);
  // The next attempt of a launcher may be waiting for the folder.
  if (ending_.failed() && !coordinator_.saving()) calls_.saves().unlock();
  // The loop saves first, even if the signal has ended every rank.
  if (interrupted && calls_.in_loop() && !ending_.failed()) return;
  if (interrupted && ending_.pass_on_signal() && calls_.loop() != nullptr && !ending_.ends_loop() &&
      !ending_.failed())
    coordinator_.observer().noted("stopped outside a loop; " + calls_.loop()->what_is_kept());
  if (!recovery_.any_undue()) ending_.stop_if_over();
}

void UserProgram::answer_declarations() {
  if (!agreed_ && refusal_.empty()) agree_on_declarations();
  if (!agreed_ && refusal_.empty()) return;
  for (const auto& [rank, declare] : std::exchange(declarations_, {})) {
    Reply reply{.refusal = refusal_, .catching_up = calls_.store_has_changed()};
    if (const auto differs =
            agreed_ ? difference(*agreed_, "the run", describe_all(declare), rank_name(rank)) : std::nullopt)
      reply.refusal = *differs + "; a rank that is started again must declare the same";
    if (reply.refusal.empty()) membership_.admit(rank);
    coordinator_.outbox().send(worker_id(rank), std::move(reply));
  }
}

void UserProgram::agree_on_declarations() {
  const std::set<Index>& finished = calls_.finished();
  if (!finished.empty()) {
    refusal_ = rank_name(*finished.begin()) +
               " has ended without declaring anything; every rank must declare the same parameters";
  }
  if (!finished.empty() || std::ssize(declarations_) < ranks()) return;
  const Declare& first = declarations_.at(0);
  const Description description = describe_all(first);
  for (const auto& [rank, declare] : declarations_) {
    if (const auto differs = difference(description, rank_name(0), describe_all(declare), rank_name(rank))) {
      refusal_ = *differs + "; every rank must declare the same";
      return;
    }
  }
  if (const std::optional<Problem> problem = membership_.declare(first)) {
    refusal_ = problem->message + "; " + problem->fix;
    return;
  }
  agreed_ = description;
  recovery_.note_start();
  store_ = {.declared = first,
            .contents = {schema_of(first.model_info, first.train.optimizer)},
            .rate = first.train.rate,
            .update_counts = UpdateCounts(first.model_info.parameters.size())};
  for (const ParameterSpec& spec : first.model_info.parameters) store_.contents.names.push_back(spec.name);
  coordinator_.observer().declared(first.model_info);
  coordinator_.load({0, ranks(), true}, 0, {});
}

double UserProgram::rate(Index step, std::optional<double> asked) {
  if (!asked && calls_.in_loop()) asked = calls_.loop()->rate_for(step);
  return store_.rate = asked.value_or(store_.rate);
}

void UserProgram::complete(Apply& apply, std::span<const Computed* const> slices) {
  for (const Computed* slice : slices) {
    if (apply.groups.empty()) apply.groups = slice->groups;
  }
  store_.update_counts.add(apply, slices);
}

bool UserProgram::may_apply(Index step, const Score& /*score*/, double norm) {
  if (std::isfinite(norm)) return true;
  // A loop counts its steps from 0.
  fail(fmt::format(
      "the gradient of step {} is not finite, so it was not applied; lower the rate, or check what is pushed",
      calls_.in_loop() ? step - 1 : step));
  return false;
}

bool UserProgram::may_apply_when_full(const std::string& problem) {
  if (calls_.in_loop()) return calls_.loop()->stop_for(problem);
  fail(problem);
  return false;
}

bool UserProgram::handle_failure(const std::string& reason) {
  fail(reason);
  return true;
}

void UserProgram::fail(const std::string& reason) {
  const std::string kept = calls_.in_loop() ? calls_.loop()->what_is_kept() : "";
  ending_.fail(reason.ends_with(kept) ? reason : fmt::format("{}\n{}", reason, kept));
}

bool UserProgram::replaces(const LostTask& lost_task) {
  const bool is_rank = lost_task.task.role == RoleKind::kWorker;
  const Index rank = lost_task.task.rank;
  const Recovery::Verdict verdict = recovery_.judge(
      lost_task,
      {agreed_.has_value(), calls_.in_loop(), is_rank && calls_.finished().contains(rank), is_ending()},
      coordinator_.now());
  if (is_rank && (verdict == Recovery::Verdict::kRankHasFinished || verdict == Recovery::Verdict::kReplace))
    declarations_.erase(rank);
  if (verdict == Recovery::Verdict::kRankHasFinished) calls_.mark_finished(rank);
  if (verdict != Recovery::Verdict::kReplace) return false;
  if (!is_rank) return true;
  if (const std::optional<Slice> slice = coordinator_.dispatcher().slice_of(rank))
    coordinator_.observer().noted(fmt::format("{} has not finished slice {} of step {}", lost_task.name,
                                              slice->index, slice->step - 1));
  calls_.forget(rank);
  return true;
}

void UserProgram::act_on(const LostTask& lost_task) {
  if (coordinator_.signal() == 0 || lost_task.task.role != RoleKind::kWorker)
    return fail(failure_of(lost_task));
  // The others go on without it, so that one of them can still save.
  membership_.dismiss(lost_task.task.rank);
  declarations_.erase(lost_task.task.rank);
  calls_.mark_finished(lost_task.task.rank);
}

void UserProgram::roll_back() {
  if (!agreed_ || !coordinator_.has_steps()) return;
  if (std::ssize(calls_.finished()) == ranks() && !calls_.in_loop()) return coordinator_.unload();
  if (!calls_.roll_back())
    restart("there is no checkpoint from which the ranks can continue their current work");
}

void UserProgram::found_damage() {
  calls_.saves().set_damaged_aside();
  restart("a server has found its part of the save damaged");
}

void UserProgram::restart(const std::string& reason) {
  coordinator_.observer().noted(
      fmt::format("{}, so each rank runs the program again from its start", reason));
  coordinator_.unload();
  membership_.restart_ranks();
  declarations_.clear();
  agreed_.reset();
  refusal_.clear();
  calls_.start_over();
}

std::string UserProgram::awaited(std::string by_coordinator) const {
  // A single rank keeps nobody waiting.
  if (calls_.in_loop())
    return ranks() > 1 || coordinator_.dispatcher().busy_workers().empty() ? by_coordinator : "";
  // The links watch over the servers' work.
  if (coordinator_.saving() || (agreed_ && !coordinator_.ready())) return "";
  std::vector<std::string> others;
  bool some_wait = false;
  for (Index rank = 0; rank < ranks(); ++rank) {
    const bool waits = agreed_ ? calls_.is_waiting(rank) : declarations_.contains(rank);
    some_wait |= waits;
    if (!waits && !calls_.finished().contains(rank)) others.push_back(worker_id(rank).name());
  }
  if (!some_wait || others.empty()) return "";
  return listed(others) +
         (agreed_ ? " to end a step, or to reach the call that the others are in" : " to use its Store");
}

void UserProgram::stalled(const std::string& awaited, double /*seconds*/) {
  const double limit = membership_.cluster().stall_seconds;
  if (calls_.in_loop() && (!coordinator_.ready() || coordinator_.idle())) return;
  const std::vector<Index> busy = coordinator_.dispatcher().busy_workers();
  if (busy.empty()) {
    return fail(
        fmt::format("the run has waited {} for {}; if that may take longer, raise cluster.stall_seconds",
                    in_seconds(limit), awaited));
  }
  for (const Index rank : busy)
    membership_.give_up_on(
        rank, fmt::format("its slice took more than {} (cluster.stall_seconds)", in_seconds(limit)));
  coordinator_.note_movement();
}

}  // namespace congru
