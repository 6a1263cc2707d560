#pragma once

#include <set>

#include "scheduler/coordinator.h"
#include "scheduler/program/store_record.h"

namespace congru {

// What the scheduler knows of a program's store, beyond its steps.
struct StoreState {
  // The saves in one folder that lead up to the present state.
  struct History {
    Path folder;
    std::optional<File> lock;
    Index oldest_number = 0;
    Index newest_number = 0;     // 0 if there is none yet.
    std::optional<Index> steps;  // Of that one.
  };

  StoreContents contents;
  double rate = 0;
  Index slices = 0;  // Of the latest loop.
  // After a loop: the steps that a run would have done by here if it had not resumed from a later one.
  std::optional<Index> expected_steps;
  std::optional<History> history;
  std::vector<Skipped> skipped;  // By parameter, or empty.
  bool follows_seed = false;
};

// One call of Store::steps, which all ranks are in: resuming, handing out its slices, and its checkpoints.
class Loop {
 public:
  // It resumes from the call's folder, if that is further on. A UsageError leaves everything as it was.
  // `default_slices` is for a store that has had no loop.
  Loop(Coordinator& coordinator, StoreState& store, const Call& call, Index default_slices);

  Index number() const { return call_.number; }
  Index slices() const { return call_.loop.slices; }
  bool over() const { return over_; }
  const std::set<Index>& workers() const { return workers_; }
  // The workers, and those that have left and wait for its end.
  std::set<Index> ranks_in_it() const;

  void add_worker(Index rank);
  // The rank has broken out of the loop. Once all have, it is over.
  void leave(Index rank);
  // The rank is lost, and its successor will ask again.
  void forget(Index rank);
  // `ranks` still have their Store. After a signal, it is over once its steps are saved.
  void advance(Index ranks);

  // What the ranks have set before the loop, if this is the step for it.
  std::optional<double> rate_for(Index step) const {
    return step == first_step_ + 1 ? call_.new_rate : std::nullopt;
  }
  SaveOrder next_checkpoint();
  void saved(const Checkpoint& checkpoint);
  // Returns false if no checkpoint is one that the ranks can go on from where they are.
  bool roll_back();
  // For a run that ends early.
  std::string what_is_kept() const;

 private:
  bool has_folder() const { return !call_.path.empty(); }
  std::optional<SavedStore> newest_save() const;
  void load(const SavedStore& saved);
  void start_checkpoints();

  Coordinator& coordinator_;
  StoreState& store_;
  Call call_;
  Index first_step_;  // The steps that come before it.
  Index steps_saving_ = 0;
  std::set<Index> workers_;
  std::set<Index> left_;
  bool over_ = false;
};

}  // namespace congru
