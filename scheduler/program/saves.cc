#include "scheduler/program/saves.h"

#include "base/error.h"
#include "comm/net/secret.h"
#include "scheduler/program/same_run.h"

namespace congru {

Saves::Saves(Coordinator& coordinator, StoreFacts& store, Journal& journal)
    : coordinator_(coordinator),
      store_(store),
      journal_(journal),
      run_(fmt::format("{:016x}", random_id())) {}

Index Saves::steps_done() const {
  const Steps& steps = coordinator_.steps();
  return steps.bound() ? steps.most_steps_done() : steps.steps_done();
}

Checkpoints::Warn Saves::warn() const {
  return [this](const std::string& warning) { coordinator_.observer().noted("warning: " + warning); };
}

// Damage that only the servers find has the program start again, which must not cost it any steps.
Check Saves::check() const {
  return steps_done() == 0 ? coordinator_.check_before_load() : Check::kEverything;
}

void Saves::set_damaged_aside() const {
  if (open_ && open_->lock) saves_in(open_->folder).newest_to_resume(warn());
}

StoreProgress Saves::progress() const {
  StoreProgress progress{.steps = steps_done(),
                         .updates = coordinator_.steps().updates(),
                         .rate = store_.rate,
                         .slices = store_.slices,
                         .seed = coordinator_.membership().train().seed,
                         .skipped = store_.update_counts.skipped,
                         .run = run_,
                         .declared_seed = store_.declared.train.seed,
                         .rates = describe_rates(store_.declared),
                         .settings = store_.settings,
                         .journal = journal_.entries()};
  // The loop that is under way.
  if (!coordinator_.steps().bound()) progress.journal.back().steps_done = progress.steps;
  // A program may have had any number of barriers, and only those since its last loop can matter to a resume.
  const auto gap = std::ranges::find_if(progress.journal.rbegin(), progress.journal.rend(), &Entry::is_loop);
  const auto end = gap == progress.journal.rend() ? progress.journal.end() : gap.base();
  const auto is_barrier = [](const Entry& entry) { return entry.kind == Call::kBarrier; };
  progress.journal.erase(std::remove_if(progress.journal.begin(), end, is_barrier), end);
  if (count_loops(progress.journal) > 0) progress.option_rate = store_.declared.train.rate;
  return progress;
}

bool Saves::has_loaded(const Path& folder, const SavedStore& saved) const {
  std::error_code ignored;
  return loaded_.number == saved.number &&
         (loaded_.folder == folder || std::filesystem::equivalent(loaded_.folder, folder, ignored));
}

void Saves::open(const Path& folder) {
  const bool is_open = open_ && open_->folder == folder;
  if (is_open && open_->lock) return;
  prepare_for_saves(folder);
  std::shared_ptr<SavesLock> lock = lock_saves(folder);
  if (is_open && newest_save_number(folder) == open_->newest) return void(open_->lock = std::move(lock));
  take_back_early_saves([&](const Path& other, const std::string& /*run*/) { return other == folder; });
  OpenFolder next{folder, std::move(lock)};
  if (const std::optional<SavedStore> saved = store_to_resume(folder, store_.contents, warn(), check())) {
    const StoreProgress& progress = saved->progress;
    next = {folder, std::move(next.lock), saved->number, progress.steps, saved->number + 1};
    const Index loops = count_loops(progress.journal);
    // Then the store has come from this save, and the program may just go on.
    const bool is_own = progress.run == run_ || (has_loaded(folder, *saved) && steps_done() > progress.steps);
    const bool is_further = loops > journal_.loops() || progress.steps > steps_done();
    if (is_own && (progress.run != run_ || loops < journal_.loops() || !is_further)) {
      open_ = std::move(next);
      return;
    }
    if (!is_further && steps_done() > 0 && !has_loaded(folder, *saved))
      throw UsageError(
          "{} holds another run, at step {}, and this program is at step {} already; name a new folder",
          folder.string(), progress.steps, steps_done());
    check_same_run(folder, *saved, store_.declared, journal_.entries());
    open_ = std::move(next);
    return resume(folder, *saved);
  }
  open_ = std::move(next);
}

void Saves::resume(const Path& folder, const SavedStore& saved) {
  const StoreProgress& progress = saved.progress;
  Observer& observer = coordinator_.observer();
  observer.noted(fmt::format("resuming {} after step {}", folder.string(), progress.steps));
  observer.resumed(progress.steps);
  for (const auto& change :
       {changed_rate(progress, store_.declared), changed_start(progress, journal_.entries())}) {
    if (change) observer.noted(*change);
  }
  const Index seed = seed_to_resume_with(saved, store_.declared);
  // What the program has assigned since it loaded this very save must last.
  const bool is_loaded = has_loaded(folder, saved) && steps_done() == progress.steps &&
                         (journal_.last_change() > loaded_.last_change || seed == store_.declared.train.seed);
  const bool is_as_saved = !is_loaded || journal_.last_change() == loaded_.last_change;
  run_ = progress.run;
  take_back_early_saves([&](const Path& /*other*/, const std::string& run) { return run == run_; });
  journal_.resume(progress.journal, progress.steps, progress.slices, folder);
  journal_.know(onces_beside(folder, saved.number));
  store_.slices = progress.slices;
  if (is_as_saved) open_.value().oldest_usable = saved.number;
  if (is_loaded) return;
  coordinator_.membership().set_seed(seed);
  load_checkpoint(saved, std::nullopt);
}

void Saves::take_back_early_saves(const std::function<bool(const Path&, const std::string&)>& is_resumed) {
  std::erase_if(early_saves_, [&](const auto& early) {
    const auto& [folder, number] = early;
    const std::optional<TrainedSave> trained = furthest_save(folder);
    if (!trained || trained->number == number || !is_resumed(folder, trained->run)) return false;
    saves_in(folder).remove(number);
    return true;
  });
}

void Saves::load_checkpoint(const SavedStore& saved, std::optional<Index> slices) {
  const StoreProgress& progress = saved.progress;
  // A user who has changed the rate in the program wants the new one.
  const double wanted = store_.declared.train.rate;
  store_.rate = progress.option_rate.value_or(wanted) == wanted ? progress.rate : wanted;
  store_.update_counts.skipped = progress.skipped;
  open_.value().newest = saved.number;
  open_.value().steps = progress.steps;
  coordinator_.load({progress.steps, slices.value_or(coordinator_.membership().cluster().workers), !slices},
                    progress.updates, saved.files, saved.loading);
}

void Saves::unlock() {
  if (open_) open_->lock.reset();
}

std::optional<Index> Saves::steps_saved() const {
  return has_checkpoint() && open_.value().newest >= open_.value().oldest_usable
             ? std::optional(open_.value().steps)
             : std::nullopt;
}

void Saves::outdate_checkpoints() {
  if (open_) open_->oldest_usable = open_->newest + 1;
}

SaveOrder Saves::next_checkpoint() {
  SaveOrder order = next_store_save(open_.value().folder, store_.contents, progress());
  order.older_kept = {open_.value().newest};
  order.lock = open_.value().lock;
  writing_ = {open_.value().folder, order.checkpoint.step, steps_done()};
  return order;
}

void Saves::keep_once() {
  if (has_checkpoint() && !journal_.last().function_edits)
    write_once_beside(open_.value().folder, open_.value().newest, journal_.once_key(), journal_.last());
}

bool Saves::roll_back(Index fewest_steps, std::optional<Index> slices) {
  if (!open_) return false;
  const std::optional<SavedStore> saved =
      store_to_resume(open_->folder, store_.contents, warn(), coordinator_.check_before_load());
  if (!saved || saved->number < open_->oldest_usable || saved->progress.steps < fewest_steps) return false;
  load_checkpoint(*saved, slices);
  coordinator_.observer().rolled_back(saved->progress.steps);
  return true;
}

bool Saves::begin_save(const Path& folder, const std::string& settings) {
  save_lock_.reset();
  prepare_for_saves(folder);
  writing_ = {folder,
              newest_save_number(folder),
              steps_done(),
              coordinator_.steps().updates(),
              journal_.last_change(),
              settings};
  // Every rank may ask for the same save.
  if (writing_ == written_) return false;
  if (!open_ || open_->folder != folder || !open_->lock) save_lock_ = lock_saves(folder);
  StoreProgress now = progress();
  now.settings = settings;
  const std::optional<TrainedSave> trained = furthest_save(folder);
  now.is_early = trained && trained->loops > journal_.loops();
  SaveOrder order = next_store_save(folder, store_.contents, now);
  order.lock = save_lock_ ? save_lock_ : open_.value().lock;
  // The shards know their changes since one save only, and the loops' checkpoints need that more.
  order.is_in_chain = !open_ || open_->folder == folder;
  writing_.number = order.checkpoint.step;
  early_saves_.erase(folder);
  if (trained && now.is_early) {
    order.older_kept = {trained->number};
    order.is_in_chain = false;
    early_saves_[folder] = writing_.number;
  }
  coordinator_.save(std::move(order));
  return true;
}

void Saves::saved(const Checkpoint& checkpoint, SaveReport report) {
  save_lock_.reset();
  if (!report.is_checkpoint) written_ = writing_;
  if (open_ && open_->folder == writing_.folder) {
    open_->newest = checkpoint.step;
    open_->steps = writing_.steps;
  }
  report.step = writing_.steps;
  report.folder = writing_.folder;
  coordinator_.observer().saved(report);
}

void Saves::load(const Path& folder, bool strict, Entry& entry) {
  const SavedStore saved = required_saved_store(folder, store_.contents, warn(), check(),
                                                strict ? StoreGrowth::kAllowed : StoreGrowth::kAnyChange);
  const StoreProgress& progress = saved.progress;
  store_.rate = progress.rate;
  store_.slices = progress.slices;
  store_.update_counts.skipped = progress.skipped;
  entry.steps_done = progress.steps;
  entry.value = progress.settings;
  entry.source = progress.run == run_ ? "" : progress.run;
  entry.misfits = saved.misfits;
  loaded_ = {.folder = folder, .number = saved.number, .last_change = journal_.size()};
  being_read_ = saved.hold;
  coordinator_.load({progress.steps, coordinator_.membership().cluster().workers, true}, progress.updates,
                    saved.files, saved.loading);
}

void Saves::close() {
  for (const auto& [folder, number] : std::exchange(early_saves_, {})) {
    if (newest_save_number(folder) == number) saves_in(folder).keep_only({number});
  }
  unlock();
}

void Saves::start_over() {
  open_.reset();
  save_lock_.reset();
  being_read_.reset();
  written_ = loaded_ = {};
  // Otherwise the ranks would take this run's checkpoints for ones that they have passed.
  run_ = fmt::format("{:016x}", random_id());
}

}  // namespace congru
