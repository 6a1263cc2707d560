#include "scheduler/program/loop.h"

namespace congru {

Loop::Loop(Coordinator& coordinator, Saves& saves, Call call, const Entry& entry, bool saves_first)
    : coordinator_(coordinator),
      saves_(saves),
      call_(std::move(call)),
      first_step_(entry.first_step),
      last_step_(entry.last_step),
      slices_(entry.slices),
      saves_first_(saves_first) {
  coordinator.flush(Slicing{coordinator.steps().most_steps_done(), slices_});
  coordinator.observer().loop_began(last_step_);
  start_checkpoints();
}

void Loop::start_checkpoints() {
  if (!has_folder()) return coordinator_.set_checkpoints({}, {});
  const LoopSpec& spec = call_.loop;
  coordinator_.set_checkpoints(
      {{spec.checkpoint_seconds,
        spec.checkpoint_steps > 0 ? std::optional(spec.checkpoint_steps) : std::nullopt}},
      saves_.steps_saved());
}

std::set<Index> Loop::ranks_in_it() const {
  std::set<Index> ranks = workers_;
  ranks.insert(left_.begin(), left_.end());
  return ranks;
}

void Loop::leave(Index rank) {
  if (workers_.erase(rank) == 0) return;
  left_.insert(rank);
  coordinator_.steps().return_slice_of(rank);
}

void Loop::forget(Index rank) {
  workers_.erase(rank);
  left_.erase(rank);
}

bool Loop::stop_for(const std::string& problem) {
  problem_ = problem;
  const bool has_staleness = coordinator_.membership().train().staleness > 0;
  has_staleness ? coordinator_.steps().pause_soon() : coordinator_.steps().drop_open_slices();
  return has_staleness;
}

void Loop::advance(Index ranks) {
  if (over_) return;
  const bool interrupted = coordinator_.signal() != 0;
  const bool all_left = std::ssize(left_) >= ranks;
  // A rollback has nothing new to save.
  over_ = interrupted && !coordinator_.ready();
  if (!coordinator_.ready()) return;
  Steps& steps = coordinator_.steps();
  // With nobody to compute, only what the ranks have already pushed in full can still be applied.
  if (steps.running() && (all_left || (interrupted && workers_.empty())))
    steps.update_is_near() ? steps.pause_soon() : steps.drop_open_slices();
  if (!coordinator_.idle()) return;
  const Index steps_done = steps.steps_done();
  const bool must_stop = interrupted || !problem_.empty();
  const bool last = must_stop || all_left || steps_done >= last_step_;
  if (has_folder() &&
      coordinator_.checkpoint(saves_first_ || (last && steps_done > 0)) == Coordinator::Then::kWait)
    return;
  if (saves_first_ && call_.loop.saves_first && coordinator_.saving()) return;
  saves_first_ = false;
  if (!last) return coordinator_.train_until(last_step_);
  if (coordinator_.saving()) return;
  over_ = true;
  was_left_ = steps_done < last_step_;
  if (!must_stop) coordinator_.flush(Slicing{steps_done, coordinator_.membership().cluster().workers, true});
}

bool Loop::roll_back() {
  // Steps of another loop may be for other code.
  if (!saves_.roll_back(first_step_, slices_)) return false;
  problem_.clear();
  start_checkpoints();
  return true;
}

std::string Loop::what_is_kept() const {
  if (!has_folder()) return "nothing is saved, since the loop was given no folder";
  return congru::what_is_kept(coordinator_.steps().steps_done(), coordinator_.steps_saved());
}

}  // namespace congru
