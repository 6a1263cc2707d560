// The part of Calls that carries out what all ranks have asked for.

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "scheduler/program/calls.h"

namespace congru {

// The ranks get their replies from the journal, once the coordinator is ready again.
void Calls::do_collective_call() {
  const Index number = journal_.size() + 1;
  parts_.clear();
  try {
    const Call call = agreed_call();
    if (call.kind == Call::kEnterLoop && !call.path.empty() && !prepare_folder(call)) return;
    journal_.add(entry_of(call));
    // Steps outside a loop have come before it.
    if (number > 1 && journal_.at(number - 1).steps_done != call.steps_done) journal_.note_change();
    carry_out(call);
  } catch (const std::exception& error) {
    if (journal_.size() < number) journal_.add(entry_of(calls_.begin()->second));
    journal_.last().refusal = error.what();
  }
  if (coordinator_.ready()) answer();
}

Call Calls::agreed_call() const {
  const Index first_rank = calls_.begin()->first;
  Call agreed = calls_.begin()->second;
  const Entry first = entry_of(agreed);
  for (const auto& [rank, call] : calls_) {
    agreed.steps_done = std::max(agreed.steps_done, call.steps_done);
    if (!agreed.new_rate) agreed.new_rate = call.new_rate;
    if (const Entry other = entry_of(call); other.words != first.words)
      throw UsageError(
          "rank {} called {} while rank {} called {}; all ranks must make these calls in the same order",
          first_rank, first.named(), rank, other.named());
    if (const auto differs = difference(first.data, fmt::format("rank {}", first_rank), call.data,
                                        fmt::format("rank {}", rank)))
      throw UsageError("{}; give every rank the same, whole data, which Congru shares out", *differs);
  }
  const bool needs_all = agreed.kind == Call::kLoad || agreed.kind >= Call::kOnce;
  if (needs_all && !finished_.empty())
    throw UsageError(
        "rank {} has ended without calling {}; every rank must call it. To stop early, let every rank decide "
        "by the "
        "value of evaluate() or once()",
        *finished_.begin(), first.named());
  if (!journal_.store_is_ahead()) agreed.steps_done = coordinator_.steps().most_steps_done();
  return agreed;
}

bool Calls::prepare_folder(const Call& call) {
  if (!folder_check_.passes(call.path)) return false;
  saves_.open(call.path);
  if (coordinator_.ready()) return true;
  edits_wait_ = false;
  skip_idle_ranks();
  return false;
}

void Calls::note_change() {
  journal_.note_change();
  saves_.outdate_checkpoints();
}

void Calls::flush() {
  if (std::exchange(edits_wait_, false)) note_change();
  coordinator_.flush();
}

void Calls::carry_out(const Call& call) {
  Membership& membership = coordinator_.membership();
  const bool was_ahead = journal_.store_is_ahead();
  if (call.kind == Call::kEnterLoop) return enter_loop(call);
  if (was_ahead) {
    journal_.recall();
  } else if (call.kind == Call::kLoad) {
    saves_.load(call.path, call.strict, journal_.last());
    edits_wait_ = false;
    return note_change();
  } else if (call.kind == Call::kBarrier || call.kind >= Call::kOnce) {
    journal_.last().value = journal_.known_value();
  } else {
    note_change();
    if (call.kind == Call::kSetUpdates)
      store_.update_counts.set_counts(call.updates, coordinator_.steps().updates());
  }
  if (call.kind == Call::kRedraw) {
    membership.set_distribution(call.redraw.table, call.redraw.distribution);
    membership.tell_shards(Redraw{call.redraw.table, call.redraw.distribution, was_ahead});
  }
  // With staleness, a rank's next pull could otherwise overtake the order to apply another's last step.
  flush();
}

void Calls::enter_loop(const Call& call) {
  Entry& entry = journal_.last();
  const Index steps_done = coordinator_.steps().most_steps_done();
  entry.slices = call.loop.slices > 0 ? call.loop.slices : store_.slices > 0 ? store_.slices : first_ranks_;
  entry.value = call.value;
  if (journal_.store_is_ahead()) {
    if (const std::string remark = journal_.recall_loop(call, steps_done); !remark.empty())
      coordinator_.observer().noted(remark);
  } else {
    entry.last_step = call.loop.steps + (call.loop.from_here ? steps_done : 0);
    if (entry.last_step <= steps_done)
      throw UsageError(
          "steps({}){} has nothing to do: its count is the total, with the steps of earlier loops and of "
          "what was "
          "loaded, and {} done already; to train {} more, give it steps_done() + {}",
          call.loop.steps, call.where.empty() ? "" : " at " + call.where,
          counted(steps_done, "step") + (steps_done == 1 ? " is" : " are"), call.loop.steps, call.loop.steps);
  }
  journal_.note_change();
  store_.settings = entry.value.value_or("");
  if (journal_.store_is_ahead() || entry.last_step <= steps_done) return flush();
  store_.slices = entry.slices;
  edits_wait_ = false;
  // A resumed run would otherwise go on with a loop that was left.
  if (loop_ && loop_->was_left()) saves_.outdate_checkpoints();
  const bool saves_first =
      saves_.steps_saved() != steps_done && (call.loop.saves_first || saves_.has_checkpoint());
  loop_ = std::make_unique<Loop>(coordinator_, saves_, call, entry, saves_first);
  owes_summary_ = true;
}

}  // namespace congru
