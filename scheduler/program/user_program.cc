#include "scheduler/program/user_program.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

std::string rank_name(Index rank) { return fmt::format("rank {}", rank); }

std::string words_for(const Call& call) {
  if (call.kind == Call::kBarrier) return "barrier()";
  if (call.kind == Call::kLoad) return fmt::format("load(\"{}\")", call.path);
  if (call.kind == Call::kRedraw) return fmt::format("draw_rows() for parameter {}", call.redraw.table);
  if (call.kind == Call::kSetUpdates) return "set_updates()";
  return fmt::format(
      "steps({}, {{.slices = {}, .folder = \"{}\", .checkpoint_steps = {}, .checkpoint_seconds = {}}})",
      call.loop.steps, call.loop.slices, call.path, call.loop.checkpoint_steps, call.loop.checkpoint_seconds);
}

}  // namespace

UserProgram::UserProgram(Coordinator& coordinator)
    : coordinator_(coordinator),
      membership_(coordinator.membership()),
      ending_(coordinator),
      first_ranks_(ranks()) {
  coordinator.serve(*this);
  coordinator.note_movement();
}

void UserProgram::receive(TaskId from, const Message& message) {
  if (from.role != RoleKind::kWorker || from.rank >= ranks()) return;
  coordinator_.note_movement();
  std::visit(
      Overloaded{[&](const Hello& /*hello*/) { ending_.tell_of_failure(from.rank); },
                 [&](const Declare& declare) { on(from.rank, declare); },
                 [&](const Call& call) { on(from.rank, call); },
                 [&](const Computed& computed) { on(from.rank, computed); }, [](const auto& /*other*/) {}},
      message);
}

void UserProgram::on(Index rank, const Declare& declare) {
  if (declare.for_loop && !agreed_) recovery_.turn(true);
  declarations_[rank] = declare;
  const std::vector<LostTask> lost_early = recovery_.on_declaration();
  if (!ending_.may_cancel() || !recovery_.is_on()) return ending_.confirm_failure();
  ending_.cancel_failure();
  for (const LostTask& lost_task : lost_early) {
    // This very declaration may be a lost rank's last message.
    if (lost_task.task.role == RoleKind::kWorker) forget(lost_task.task.rank);
    membership_.replace(lost_task);
  }
}

void UserProgram::on(Index rank, const Call& call) {
  if (call.kind == Call::kFail) return fail(fmt::format("{} has failed: {}", rank_name(rank), call.path));
  if (call.kind == Call::kLeaveLoop) return in_loop() ? loop_->leave(rank) : void();
  if (call.kind == Call::kTakeSlices) {
    const bool current = in_loop() && call.number == loop_->number();
    return current ? loop_->add_worker(rank) : void(awaiting_end_of_loop_.insert(rank));
  }
  // The saves so far lack that change, so only a program that runs again could go on from them.
  const bool changes = call.follows_edits || call.kind == Call::kRedraw || call.kind == Call::kSetUpdates;
  if (changes && store_.history && (!call.collective() || call.number > collective_calls_) &&
      !store_is_ahead())
    store_.history->oldest_number = store_.history->newest_number + 1;
  calls_[rank] = call;
  skip_idle_ranks();
}

void UserProgram::on(Index rank, const Computed& computed) {
  if (!steps_are_bound() || computed.attempt != coordinator_.steps().attempt(rank)) return;
  recovery_.turn(false);
  store_.expected_steps.reset();
}

void UserProgram::skip_idle_ranks() {
  if (!steps_are_bound()) return;
  for (const Index rank : finished_) coordinator_.steps().skip_steps(rank);
  for (const auto& [rank, call] : calls_) {
    if (call.kind == Call::kFinish || (call.collective() && call.number > collective_calls_))
      coordinator_.steps().skip_steps(rank);
  }
}

void UserProgram::advance() {
  while (const std::optional<LostTask> lost_task = recovery_.take_due(coordinator_.now())) act_on(*lost_task);
  const bool was_in_loop = in_loop();
  if (!ending_.failed()) {
    answer_declarations();
    if (loop_) loop_->advance(ranks() - std::ssize(finished_));
  }
  const bool interrupted = coordinator_.signal() != 0;
  if (was_in_loop && loop_->over() && interrupted) {
    coordinator_.observer().noted(
        fmt::format("stopped after step {}; {}", coordinator_.steps().steps_done(), loop_->what_is_kept()));
    ending_.end_loop();
  } else if (was_in_loop && loop_->over()) {
    awaiting_end_of_loop_.merge(loop_->ranks_in_it());
    skip_idle_ranks();
  }
  if (!ending_.failed() && !ending_.ends_loop()) answer_calls();
  // The loop saves first, even if the signal has ended every rank.
  if (interrupted && in_loop() && !ending_.failed()) return;
  if (interrupted && ending_.pass_on_signal() && loop_ && !ending_.ends_loop() && !ending_.failed())
    coordinator_.observer().noted("stopped outside a loop; " + loop_->what_is_kept());
  if (!recovery_.any_undue()) ending_.stop_if_over();
}

void UserProgram::answer_declarations() {
  if (!agreed_ && refusal_.empty()) agree_on_declarations();
  if (!agreed_ && refusal_.empty()) return;
  for (const auto& [rank, declare] : std::exchange(declarations_, {})) {
    if (!agreed_) {
      reply(rank, refusal_);
    } else if (const auto differs = difference(*agreed_, "the run", describe_all(declare), rank_name(rank))) {
      reply(rank, *differs + "; a rank that is started again must declare the same");
    } else {
      reply(rank);
      membership_.admit(rank);
    }
  }
}

void UserProgram::agree_on_declarations() {
  if (!finished_.empty()) {
    refusal_ = rank_name(*finished_.begin()) +
               " has ended without declaring anything; every rank must declare the same parameters";
  }
  if (!finished_.empty() || std::ssize(declarations_) < ranks()) return;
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
  store_ = {
      .contents = {describe_stored(first)}, .rate = first.train.rate, .follows_seed = first.follows_seed};
  for (const ParameterSpec& spec : first.model_info.parameters) store_.contents.names.push_back(spec.name);
  coordinator_.load({0, ranks(), true}, 0, {});
}

void UserProgram::answer_calls() {
  const bool ready = coordinator_.ready();
  for (const Index rank : ready ? std::exchange(awaiting_end_of_loop_, {}) : std::set<Index>{})
    coordinator_.outbox().send(worker_id(rank), LoopOver{reply_for(rank), store_is_ahead()});
  Index arrived = 0;
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto [rank, call] = *next++;
    if (steps_are_bound() && !coordinator_.steps().is_decided(rank)) continue;
    if (call.kind == Call::kFinish) {
      mark_finished(rank);
      reply(rank);
    } else if (ready && call.kind == Call::kSave) {
      if (!coordinator_.saving()) begin_save(rank, call.path);
    } else if (ready && call.kind == Call::kCountUpdates) {
      reply(rank);
    } else if (ready) {
      call.number <= collective_calls_ ? answer_past_call(rank, call) : void(++arrived);
    }
  }
  if (arrived > 0 && arrived + std::ssize(finished_) == ranks()) do_collective_call();
}

void UserProgram::answer_past_call(Index rank, const Call& call) {
  const auto found = past_calls_.find(call.number);
  const PastCall past =
      found != past_calls_.end() ? found->second : PastCall{words_for(Call{Call::kBarrier})};
  if (!past.refusal.empty() || words_for(call) == past.words) return reply(rank, past.refusal);
  if (call.kind != Call::kLoad) {
    return fail(
        fmt::format("{} was started again, and called {} where the run had called {}; a program must make "
                    "these calls in the same order each time",
                    rank_name(rank), words_for(call), past.words));
  }
  // A program that loads its folder if that exists finds it only the second time.
  Reply uncounted = reply_for(rank);
  uncounted.uncounted = true;
  coordinator_.outbox().send(worker_id(rank), std::move(uncounted));
  calls_.erase(rank);
}

void UserProgram::begin_save(Index rank, const Path& folder) {
  if (store_is_ahead()) {
    coordinator_.observer().noted(fmt::format(
        "not saving to {}, since the run has resumed from a later place in the program", folder.string()));
    return reply(rank);
  }
  const Steps& steps = coordinator_.steps();
  try {
    prepare_for_saves(folder);
    const Index steps_done = steps.bound() ? steps.most_steps_done() : steps.steps_done();
    coordinator_.save(next_store_save(folder, store_.contents,
                                      {steps_done,
                                       steps.updates(),
                                       store_.rate,
                                       store_.slices,
                                       {},
                                       membership_.train().seed,
                                       store_.skipped}));
    saver_ = rank;
  } catch (const UsageError& error) {
    reply(rank, error.what());
  } catch (const std::runtime_error& error) {
    reply(rank, fmt::format("cannot save to {}: {}", folder.string(), error.what()));
  }
}

void UserProgram::saved(const Checkpoint& checkpoint, bool is_checkpoint) {
  if (is_checkpoint) return loop_->saved(checkpoint);
  if (const std::optional<Index> rank = std::exchange(saver_, std::nullopt)) reply(*rank);
}

// The ranks get their replies once the coordinator is ready again.
void UserProgram::do_collective_call() {
  ++collective_calls_;
  const Index first_rank = calls_.begin()->first;
  Call first = calls_.begin()->second;
  if (first.kind != Call::kBarrier) past_calls_[collective_calls_] = {words_for(first)};
  try {
    for (const auto& [rank, call] : calls_) {
      first.steps_ignored = std::max(first.steps_ignored, call.steps_ignored);
      if (!first.new_rate) first.new_rate = call.new_rate;
      if (words_for(call) == words_for(first)) continue;
      throw UsageError("{} called {} while {} called {}; all ranks must make these calls in the same order",
                       rank_name(first_rank), words_for(first), rank_name(rank), words_for(call));
    }
    // With staleness, a rank's next pull could otherwise overtake the order to apply another's last step.
    if (first.kind == Call::kBarrier) return coordinator_.flush();
    if (first.kind == Call::kLoad) return load(first.path, first.strict);
    if (first.kind == Call::kRedraw) return redraw(first.redraw);
    if (first.kind == Call::kSetUpdates) return set_updates(first.updates);
    loop_ = std::make_unique<Loop>(coordinator_, store_, first, first_ranks_);
    recovery_.turn(true);
  } catch (const std::exception& error) {
    past_calls_[collective_calls_].refusal = error.what();
    while (!calls_.empty()) reply(calls_.begin()->first, error.what());
  }
}

void UserProgram::load(const Path& folder, bool strict) {
  if (!finished_.empty()) {
    throw UsageError("{} has ended without calling load(\"{}\"); every rank must call it",
                     rank_name(*finished_.begin()), folder.string());
  }
  const SavedStore saved = required_saved_store(
      folder, store_.contents,
      [&](const std::string& warning) { coordinator_.observer().noted("warning: " + warning); },
      strict ? StoreGrowth::kAllowed : StoreGrowth::kAnyChange);
  store_ = {store_.contents,        saved.progress.rate, saved.progress.slices, {}, {},
            saved.progress.skipped, store_.follows_seed};
  past_calls_[collective_calls_].misfits = saved.misfits;
  coordinator_.load({saved.progress.steps, ranks(), true}, saved.progress.updates, saved.files,
                    saved.loading);
}

void UserProgram::redraw(Redraw order) {
  order.new_rows_only = store_is_ahead();
  membership_.set_distribution(order.table, order.distribution);
  membership_.tell_shards(order);
  coordinator_.flush();
}

void UserProgram::set_updates(const std::vector<Index>& updates) {
  store_.skipped.resize(store_.contents.names.size());
  for (std::size_t id = 0; id < std::min(updates.size(), store_.skipped.size()) && !store_is_ahead(); ++id) {
    if (updates[id] >= 0) store_.skipped[id].updates = coordinator_.steps().updates() - updates[id];
  }
  coordinator_.flush();
}

std::vector<Index> UserProgram::count_updates() const {
  std::vector<Index> updates(store_.contents.names.size(), coordinator_.steps().updates());
  for (std::size_t id = 0; id < store_.skipped.size(); ++id) updates[id] -= store_.skipped[id].updates;
  return updates;
}

Reply UserProgram::reply_for(Index rank) const {
  Reply reply{.collective_calls = collective_calls_, .slices = loop_ ? loop_->slices() : 0};
  if (!coordinator_.has_steps()) return reply;
  const Steps& steps = coordinator_.steps();
  reply.steps_done = steps.bound() ? steps.steps_done(rank) : steps.steps_done();
  if (steps.bound()) reply.attempt = steps.attempt(rank);
  return reply;
}

void UserProgram::reply(Index rank, const std::string& refusal) {
  const auto call = calls_.extract(rank);
  if (call && call.mapped().collective() && steps_are_bound()) coordinator_.steps().stop_skipping(rank);
  Reply reply = reply_for(rank);
  reply.refusal = refusal;
  if (call && call.mapped().kind == Call::kCountUpdates) {
    reply.updates = count_updates();
    reply.changed.assign(changed_.begin(), changed_.end());
  }
  if (call && call.mapped().kind == Call::kLoad) reply.misfits = past_calls_[call.mapped().number].misfits;
  coordinator_.outbox().send(worker_id(rank), std::move(reply));
}

double UserProgram::rate(Index step, std::optional<double> asked) {
  if (!asked && in_loop()) asked = loop_->rate_for(step);
  return store_.rate = asked.value_or(store_.rate);
}

void UserProgram::complete(Apply& apply, std::span<const Computed* const> slices) {
  std::vector<Index> left_out_by(store_.contents.names.size());
  for (const Computed* slice : slices) {
    if (apply.groups.empty()) apply.groups = slice->groups;
    changed_.insert(slice->edited.begin(), slice->edited.end());
    for (const ParameterId id : slice->left_out) {
      if (id >= 0 && id < std::ssize(left_out_by)) ++left_out_by[id];
    }
  }
  for (std::size_t id = 0; id < left_out_by.size(); ++id) {
    if (left_out_by[id] < std::ssize(slices)) {
      changed_.insert(static_cast<ParameterId>(id));
      continue;
    }
    store_.skipped.resize(left_out_by.size());
    ++store_.skipped[id].updates;
    store_.skipped[id].steps += apply.slice == 0 ? 1 : 0;
  }
  apply.skipped = store_.skipped;
}

bool UserProgram::may_apply(Index step, const Score& /*score*/, double norm) {
  if (std::isfinite(norm) || membership_.train().optimizer.is_plain_sum()) return true;
  // A loop counts its steps from 0.
  fail(fmt::format(
      "the gradient of step {} is not finite, so it was not applied; lower the rate, or check what is pushed",
      in_loop() ? step - 1 : step));
  return false;
}

bool UserProgram::handle_failure(const std::string& reason) {
  fail(reason);
  return true;
}

void UserProgram::fail(const std::string& reason) {
  const std::string kept = in_loop() ? loop_->what_is_kept() : "";
  ending_.fail(reason.ends_with(kept) ? reason : fmt::format("{}\n{}", reason, kept));
}

bool UserProgram::replaces(const LostTask& lost_task) {
  const bool is_rank = lost_task.task.role == RoleKind::kWorker;
  const Index rank = lost_task.task.rank;
  const Recovery::Verdict verdict = recovery_.judge(
      lost_task, {agreed_.has_value(), in_loop(), is_rank && finished_.contains(rank), is_ending()},
      coordinator_.now());
  if (verdict == Recovery::Verdict::kRankHasFinished) mark_finished(rank);
  if (verdict != Recovery::Verdict::kReplace) return false;
  if (!is_rank) return true;
  if (const std::optional<Slice> slice = coordinator_.dispatcher().slice_of(rank))
    coordinator_.observer().noted(fmt::format("{} has not finished slice {} of step {}", lost_task.name,
                                              slice->index, slice->step - 1));
  forget(rank);
  return true;
}

void UserProgram::act_on(const LostTask& lost_task) {
  if (coordinator_.signal() != 0 && lost_task.task.role == RoleKind::kWorker) {
    // The others go on without it, so that one of them can still save.
    membership_.dismiss(lost_task.task.rank);
    mark_finished(lost_task.task.rank);
  } else if (recovery_.keep_until_declared(lost_task)) {
    ending_.fail_unless_cancelled(failure_of(lost_task));
  } else {
    fail(failure_of(lost_task));
  }
}

void UserProgram::forget(Index rank) {
  declarations_.erase(rank);
  calls_.erase(rank);
  awaiting_end_of_loop_.erase(rank);
  finished_.erase(rank);
  if (saver_ == rank) saver_.reset();
  if (loop_) loop_->forget(rank);
  if (steps_are_bound()) coordinator_.steps().stop_skipping(rank);
}

void UserProgram::mark_finished(Index rank) {
  declarations_.erase(rank);
  calls_.erase(rank);
  if (loop_) loop_->forget(rank);
  finished_.insert(rank);
  skip_idle_ranks();
}

void UserProgram::roll_back() {
  if (!agreed_) return;
  if (loop_ && loop_->roll_back()) return skip_idle_ranks();
  restart("there is no checkpoint from which the ranks can continue their current work");
}

void UserProgram::restart(std::string_view reason) {
  coordinator_.observer().noted(fmt::format("{}, so each runs the program again from its start", reason));
  coordinator_.unload();
  membership_.restart_ranks();
  declarations_.clear();
  calls_.clear();
  awaiting_end_of_loop_.clear();
  agreed_.reset();
  refusal_.clear();
  finished_.clear();
  collective_calls_ = 0;
  past_calls_.clear();
  saver_.reset();
  changed_.clear();
  loop_.reset();
}

std::string UserProgram::awaited(std::string by_coordinator) const {
  // A single rank keeps nobody waiting.
  if (in_loop()) return ranks() > 1 || coordinator_.dispatcher().busy_workers().empty() ? by_coordinator : "";
  // The links watch over the servers' work.
  if (coordinator_.saving() || (agreed_ && !coordinator_.ready())) return "";
  std::vector<std::string> others;
  bool some_wait = false;
  for (Index rank = 0; rank < ranks(); ++rank) {
    const bool waits =
        agreed_ ? calls_.contains(rank) || (steps_are_bound() && !coordinator_.steps().is_decided(rank))
                : declarations_.contains(rank);
    some_wait |= waits;
    if (!waits && !finished_.contains(rank)) others.push_back(worker_id(rank).name());
  }
  if (!some_wait || others.empty()) return "";
  return listed(others) + (agreed_ ? " to end a step, or to reach a barrier" : " to use its Store");
}

void UserProgram::stalled(const std::string& awaited, double /*seconds*/) {
  const double limit = membership_.cluster().stall_seconds;
  if (in_loop() && (!coordinator_.ready() || coordinator_.idle())) return;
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
