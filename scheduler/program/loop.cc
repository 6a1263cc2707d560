#include "scheduler/program/loop.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"

namespace congru {

Loop::Loop(Coordinator& coordinator, StoreState& store, const Call& call, Index default_slices)
    : coordinator_(coordinator),
      store_(store),
      call_(call),
      first_step_(store.expected_steps.value_or(coordinator.steps().most_steps_done()) + call.steps_ignored) {
  Index steps_done = coordinator.steps().most_steps_done();
  const bool new_folder = has_folder() && (!store.history || store.history->folder != call.path);
  std::optional<File> lock;
  if (new_folder || (has_folder() && !store.history.value().lock)) {
    prepare_for_saves(call.path);
    lock = lock_saves(call.path);
  }
  const SavedStore saved = (new_folder ? newest_save() : std::nullopt).value_or(SavedStore{});
  const bool loads = saved.progress.steps > steps_done;
  if (loads) steps_done = saved.progress.steps;

  const Index earlier_slices = loads ? saved.progress.slices : store.slices;
  Index& slices = call_.loop.slices;
  if (slices == 0) slices = earlier_slices > 0 ? earlier_slices : default_slices;
  const bool resumes = steps_done > first_step_ && steps_done < call.loop.steps;
  if (resumes && earlier_slices > 0 && slices != earlier_slices) {
    throw UsageError(
        "the {} in {} were made with {} each, but this loop has {}; set slices to {} to resume, or name "
        "another folder",
        counted(steps_done, "step"), call.path, counted(earlier_slices, "slice"), slices, earlier_slices);
  }

  if (new_folder) store.history = {call.path, {}, loads ? 0 : newest_save_number(call.path) + 1};
  if (lock) store.history.value().lock = std::move(lock);
  if (loads) {
    coordinator.observer().noted(fmt::format("resuming {} after step {}", call.path, steps_done));
    load(saved);
  } else {
    coordinator.flush(Slicing{steps_done, slices});
    start_checkpoints();
  }
  // A loop that a resumed run has passed already leaves the saved number for the one that was interrupted.
  store.slices = steps_done < call.loop.steps || earlier_slices == 0 ? slices : earlier_slices;
}

std::optional<SavedStore> Loop::newest_save() const {
  return newest_saved_store(call_.path, store_.contents, [&](const std::string& warning) {
    coordinator_.observer().noted("warning: " + warning);
  });
}

void Loop::load(const SavedStore& saved) {
  const StoreProgress& progress = saved.progress;
  store_.rate = progress.rate;
  store_.skipped = progress.skipped;
  if (store_.follows_seed) coordinator_.membership().set_seed(progress.seed);
  // A user who has changed the rate in the program wants the new one.
  if (const double wanted = coordinator_.membership().train().rate;
      progress.option_rate.value_or(wanted) != wanted) {
    coordinator_.observer().noted(fmt::format(
        "the program's rate has changed to {}, which replaces the saved {}", wanted, progress.rate));
    store_.rate = wanted;
  }
  store_.history.value().newest_number = saved.number;
  store_.history.value().steps = progress.steps;
  const Index ranks = coordinator_.membership().cluster().workers;
  coordinator_.load({progress.steps, over_ ? ranks : call_.loop.slices, over_}, progress.updates, saved.files,
                    saved.loading);
  start_checkpoints();
}

void Loop::start_checkpoints() {
  if (!has_folder()) return coordinator_.set_checkpoints({}, {});
  const LoopSpec& spec = call_.loop;
  coordinator_.set_checkpoints(
      {{spec.checkpoint_seconds,
        spec.checkpoint_steps > 0 ? std::optional(spec.checkpoint_steps) : std::nullopt}},
      store_.history.value().steps);
}

std::set<Index> Loop::ranks_in_it() const {
  std::set<Index> ranks = workers_;
  ranks.insert(left_.begin(), left_.end());
  return ranks;
}

void Loop::add_worker(Index rank) { workers_.insert(rank); }

void Loop::leave(Index rank) {
  if (workers_.erase(rank) == 0) return;
  left_.insert(rank);
  coordinator_.steps().return_slice_of(rank);
}

void Loop::forget(Index rank) {
  workers_.erase(rank);
  left_.erase(rank);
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
  const bool last = interrupted || all_left || steps_done >= call_.loop.steps;
  if (has_folder() && coordinator_.checkpoint(last && steps_done > 0) == Coordinator::Then::kWait) return;
  if (!last) return coordinator_.train_until(call_.loop.steps);
  if (coordinator_.saving()) return;
  over_ = true;
  // A notebook's cell that is run again makes a new store, while the old one lives on.
  if (store_.history && coordinator_.membership().cluster().rank_command.empty())
    store_.history->lock.reset();
  store_.expected_steps = std::max(first_step_, std::min(call_.loop.steps, steps_done));
  if (!interrupted)
    coordinator_.flush(Slicing{steps_done, coordinator_.membership().cluster().workers, true});
}

SaveOrder Loop::next_checkpoint() {
  const Steps& steps = coordinator_.steps();
  steps_saving_ = steps.steps_done();
  SaveOrder order = next_store_save(
      call_.path, store_.contents,
      {steps_saving_, steps.updates(), store_.rate, store_.slices, coordinator_.membership().train().rate,
       coordinator_.membership().train().seed, store_.skipped});
  // After Store::save into the same folder, only the second of these is there.
  order.older_kept = {store_.history.value().newest_number, order.checkpoint.step - 1};
  return order;
}

void Loop::saved(const Checkpoint& checkpoint) {
  store_.history.value().newest_number = checkpoint.step;
  store_.history.value().steps = steps_saving_;
}

bool Loop::roll_back() {
  if (!has_folder() || !store_.history) return false;
  const std::optional<SavedStore> saved = newest_save();
  if (!saved || saved->number < store_.history->oldest_number) return false;
  // Steps of another loop may be for other code, and after this one the ranks compute none.
  if (saved->progress.steps < (over_ ? coordinator_.steps().steps_done() : first_step_)) return false;
  load(*saved);
  coordinator_.observer().rolled_back(saved->progress.steps);
  return true;
}

std::string Loop::what_is_kept() const {
  if (!has_folder()) return "nothing is saved, since steps() was given no folder";
  return congru::what_is_kept(coordinator_.steps().steps_done(), coordinator_.steps_saved());
}

}  // namespace congru
