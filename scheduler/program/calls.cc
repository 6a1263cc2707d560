#include "scheduler/program/calls.h"

#include <algorithm>

#include "base/error.h"

namespace congru {

Calls::Calls(Coordinator& coordinator, StoreFacts& store)
    : coordinator_(coordinator), store_(store), first_ranks_(ranks()) {}

void Calls::receive(Index rank, const Call& call) {
  if (call.kind == Call::kStillBusy) return;
  if (call.kind == Call::kLeaveLoop) return in_loop() ? loop_->leave(rank) : void();
  if (call.kind == Call::kTakeSlices) {
    const bool current = in_loop() && call.number == loop_->number();
    return current ? loop_->add_worker(rank) : void(awaiting_end_of_loop_.insert(rank));
  }
  if (call.edited_in) {
    if (*call.edited_in != coordinator_.membership().generation())
      reason_to_restart_ = "a server was lost with values that the program had assigned";
    edits_wait_ = true;
    saves_.outdate_checkpoints();
  }
  if (call.kind == Call::kGivePart && call.number == journal_.size()) parts_[rank] = call.value;
  Call& kept = calls_[rank] = call;
  if (call.kind == Call::kGivePart) kept.value = {};
  // A program may leave out a save or a load while it catches up, and with them their barriers.
  while (call.collective() && call.kind != Call::kBarrier && is_past_barrier(kept.number)) ++kept.number;
  if (call.collective()) places_[rank] = kept.number;
  skip_idle_ranks();
}

bool Calls::is_past_barrier(Index number) const {
  return number <= journal_.size() && journal_.at(number).kind == Call::kBarrier &&
         journal_.is_behind(number - 1);
}

void Calls::skip_idle_ranks() {
  if (!steps_are_bound()) return;
  for (const Index rank : finished_) coordinator_.steps().skip_steps(rank);
  for (const auto& [rank, call] : calls_) {
    if (call.kind == Call::kFinish || (call.collective() && call.number > journal_.size()))
      coordinator_.steps().skip_steps(rank);
  }
}

bool Calls::advance_loop() {
  if (!in_loop()) return false;
  loop_->advance(ranks() - std::ssize(finished_));
  if (!loop_->over()) return false;
  journal_.at(loop_->number()).steps_done = coordinator_.steps().steps_done();
  return true;
}

void Calls::end_loop() {
  awaiting_end_of_loop_.merge(loop_->ranks_in_it());
  skip_idle_ranks();
}

bool Calls::is_waiting(Index rank) const {
  return calls_.contains(rank) || (steps_are_bound() && !coordinator_.steps().is_decided(rank));
}

void Calls::answer() {
  if (coordinator_.ready()) {
    saves_.loaded();
    // A notebook's cell that is run again makes a new store, while the old one lives on.
    if (!in_loop() && coordinator_.membership().cluster().rank_command.empty()) saves_.unlock();
    if (loop_ && std::exchange(owes_summary_, in_loop()) && !in_loop())
      coordinator_.observer().loop_ended(coordinator_.steps().steps_done(), coordinator_.table_sizes());
    for (const Index rank : std::exchange(awaiting_end_of_loop_, {}))
      coordinator_.outbox().send(worker_id(rank), LoopOver{reply_at(rank, places_[rank])});
  }
  for (auto& [rank, call] : calls_) {
    if (coordinator_.ready() && (call.kind == Call::kGivePart || call.kind == Call::kGiveValue))
      take_value(rank, call);
  }
  Index arrived = 0;
  for (auto next = calls_.begin(); next != calls_.end();) {
    const Index rank = next->first;
    const Call& call = (next++)->second;
    if (steps_are_bound() && !coordinator_.steps().is_decided(rank)) continue;
    if (call.kind == Call::kFinish) {
      finish(rank);
    } else if (coordinator_.ready() && !call.collective()) {
      answer_own_call(rank, call);
    } else if (coordinator_.ready()) {
      call.number <= journal_.size() ? answer_past_call(rank, call) : void(++arrived);
    }
  }
  // A lost rank's save may still be under way.
  if (arrived > 0 && arrived + std::ssize(finished_) == ranks() && !coordinator_.saving())
    do_collective_call();
}

Reply Calls::reply_at(Index rank, Index number) const {
  Reply reply{.catching_up = journal_.is_behind(number), .collective_calls = number};
  if (!coordinator_.has_steps()) return reply;
  const Steps& steps = coordinator_.steps();
  reply.steps_done = steps.bound() ? steps.steps_done(rank) : steps.steps_done();
  if (reply.catching_up && number > 0 && number <= journal_.size())
    reply.steps_done = journal_.at(number).steps_done;
  if (steps.bound()) reply.attempt = steps.attempt(rank);
  return reply;
}

void Calls::reply(Index rank, Reply reply) {
  const auto call = calls_.extract(rank);
  if (call && call.mapped().collective() && steps_are_bound()) {
    coordinator_.steps().stop_skipping(rank);
    reply.attempt = coordinator_.steps().attempt(rank);
  }
  coordinator_.outbox().send(worker_id(rank), std::move(reply));
}

void Calls::reply_from_journal(Index rank, Index number) {
  const Entry& entry = journal_.at(number);
  Reply answer = reply_at(rank, number);
  answer.refusal = entry.refusal;
  answer.value = entry.value;
  answer.first_step = entry.first_step;
  answer.slices = entry.slices;
  answer.is_over = !in_loop() || loop_->number() != number;
  answer.misfits = entry.misfits;
  reply(rank, std::move(answer));
}

void Calls::answer_past_call(Index rank, const Call& call) {
  const Entry& past = journal_.at(call.number);
  const Entry again = entry_of(call);
  const auto other_data = difference(past.data, "the run", again.data, "this rank");
  if (!past.refusal.empty() || (again.words == past.words && !other_data))
    return reply_from_journal(rank, call.number);
  if (again.words == past.words)
    throw Error("rank {} was started again, and the data of {} has changed: {}; restore it to resume", rank,
                again.named(), *other_data);
  if (call.kind != Call::kLoad && (call.kind != Call::kBarrier || !journal_.is_behind(call.number - 1)))
    throw Error(
        "rank {} was started again, and called {} where the run had called {}; a program must make these "
        "calls in the "
        "same order each time, and decide only by what evaluate() and once() return",
        rank, again.named(), past.named());
  // A program that loads its folder if that exists finds it only the second time.
  reply(rank, reply_at(rank, --places_[rank]));
}

void Calls::answer_own_call(Index rank, const Call& call) {
  if (call.kind == Call::kSave) return coordinator_.saving() ? void() : begin_save(rank, call);
  if (call.kind != Call::kCountUpdates) return answer_part(rank, call);
  Reply counts = reply_at(rank, places_[rank]);
  counts.updates = store_.update_counts.counts(coordinator_.steps().updates());
  counts.changed = store_.update_counts.changed();
  reply(rank, std::move(counts));
}

void Calls::take_value(Index rank, Call& call) {
  Entry& entry = journal_.at(call.number);
  if (entry.value || !entry.refusal.empty() || (call.kind == Call::kGivePart && call.failure.empty())) return;
  parts_.clear();
  entry.function_edits = edits_wait_;
  if (edits_wait_) flush();
  if (!call.failure.empty())
    return void(entry.refusal =
                    fmt::format("{} has failed on rank {}: {}", entry.named(), rank, call.failure));
  entry.value = std::move(call.value);
  if (entry.kind == Call::kOnce) saves_.keep_once();
  if (entry.kind == Call::kEvaluate) coordinator_.observer().scored(entry.steps_done, call.figures);
}

void Calls::answer_part(Index rank, const Call& call) {
  const Entry& entry = journal_.at(call.number);
  if (entry.value || !entry.refusal.empty()) return reply_from_journal(rank, call.number);
  if (rank != 0 || std::ssize(parts_) < ranks()) return;
  Reply all = reply_at(rank, call.number);
  for (const auto& part : parts_) all.parts.push_back(part.second);
  reply(rank, std::move(all));
}

void Calls::finish(Index rank) {
  if (const auto undone = coordinator_.signal() != 0 ? std::nullopt : journal_.left_undone(places_[rank]))
    throw Error("{}{}", ranks() > 1 ? fmt::format("rank {}: ", rank) : "", *undone);
  mark_finished(rank);
  if (std::ssize(finished_) == ranks() && !in_loop()) saves_.close();
  reply(rank, {});
}

void Calls::begin_save(Index rank, const Call& call) {
  Reply answer = reply_at(rank, places_[rank]);
  try {
    if (!answer.catching_up && saves_.begin_save(call.path, call.value)) return void(saver_ = rank);
  } catch (const UsageError& error) {
    answer.refusal = error.what();
  } catch (const std::runtime_error& error) {
    answer.refusal = fmt::format("cannot save to {}: {}", call.path, error.what());
  }
  reply(rank, std::move(answer));
}

void Calls::saved(const Checkpoint& checkpoint, const SaveReport& report) {
  saves_.saved(checkpoint, report);
  if (const auto rank = report.is_checkpoint ? std::nullopt : std::exchange(saver_, std::nullopt))
    reply(*rank, reply_at(*rank, places_[*rank]));
}

void Calls::forget(Index rank) {
  calls_.erase(rank);
  places_.erase(rank);
  awaiting_end_of_loop_.erase(rank);
  finished_.erase(rank);
  if (saver_ == rank) saver_.reset();
  if (loop_) loop_->forget(rank);
  if (steps_are_bound()) coordinator_.steps().stop_skipping(rank);
  // The servers take assigned values as they come, so they may have only some.
  const bool sends_values = journal_.size() > 0 && journal_.last().kind == Call::kAssign;
  if (rank == 0 && sends_values && !journal_.store_is_ahead())
    reason_to_restart_ = "rank 0 was lost while it assigned";
}

void Calls::mark_finished(Index rank) {
  calls_.erase(rank);
  if (loop_) loop_->forget(rank);
  finished_.insert(rank);
  skip_idle_ranks();
}

bool Calls::roll_back() {
  saver_.reset();
  if (!(in_loop() ? loop_->roll_back() : saves_.roll_back(coordinator_.steps().most_steps_done(), {})))
    return false;
  skip_idle_ranks();
  return true;
}

void Calls::start_over() {
  loop_.reset();
  journal_.start_over();
  saves_.start_over();
  calls_.clear();
  places_.clear();
  parts_.clear();
  awaiting_end_of_loop_.clear();
  finished_.clear();
  saver_.reset();
  edits_wait_ = owes_summary_ = false;
  reason_to_restart_.clear();
}

}  // namespace congru
