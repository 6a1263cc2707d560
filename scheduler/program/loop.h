#pragma once

#include <set>

#include "scheduler/program/saves.h"

namespace congru {

// One call of Store::steps that has steps to do, and which all ranks are in: its slices and its checkpoints.
class Loop {
 public:
  // `entry` is the call's, in the journal. With `saves_first`, it begins with a checkpoint.
  Loop(Coordinator& coordinator, Saves& saves, Call call, const Entry& entry, bool saves_first);

  Index number() const { return call_.number; }
  bool keeps_slices() const { return call_.loop.keeps_slices; }
  bool over() const { return over_; }
  // All ranks have left it before its end.
  bool was_left() const { return was_left_; }
  const std::set<Index>& workers() const { return workers_; }
  // The workers, and those that have left and wait for its end.
  std::set<Index> ranks_in_it() const;

  void add_worker(Index rank) { workers_.insert(rank); }
  // The rank has broken out of the loop. Once all have, it is over.
  void leave(Index rank);
  // The rank is lost, and its successor will ask again.
  void forget(Index rank);
  // It is to be over as soon as its steps can be saved. It returns whether those under way must be applied
  // for that.
  bool stop_for(const std::string& problem);
  const std::string& problem() const { return problem_; }
  // `ranks` still have their Store. After a signal, it is over once its steps are saved.
  void advance(Index ranks);

  // What the ranks have set before the loop, if this is the step for it.
  std::optional<double> rate_for(Index step) const {
    return step == first_step_ + 1 ? call_.new_rate : std::nullopt;
  }
  // Returns false if no checkpoint is one that the ranks can go on from where they are.
  bool roll_back();
  // For a run that ends early.
  std::string what_is_kept() const;

 private:
  bool has_folder() const { return !call_.path.empty(); }
  void start_checkpoints();

  Coordinator& coordinator_;
  Saves& saves_;
  Call call_;
  Index first_step_;  // The steps that come before it.
  Index last_step_;
  Index slices_;
  bool saves_first_;
  std::set<Index> workers_;
  std::set<Index> left_;
  std::string problem_;
  bool over_ = false;
  bool was_left_ = false;
};

}  // namespace congru
