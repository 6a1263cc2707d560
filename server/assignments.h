#pragma once

#include <vector>

#include "server/shard.h"

namespace congru {

// Puts the values that ranks send into a shard: at once, or for an edit just before its step's update. So all
// slices of that step pull the same weights.
class Assignments {
 public:
  explicit Assignments(Shard& shard) : shard_(shard) {}

  // The shard must be between two updates for each of these.
  void receive(TaskId from, Assign assign);
  void before_update(Index step);
  // Those from outside a loop.
  void carry_out_lasting_edits();
  void drop_edits() { edits_.clear(); }
  bool has_edits_of_tables() const;

 private:
  bool is_by_ids(const Assign& assign) const;
  void check(TaskId from, const Assign& assign) const;
  template <class Predicate>
  void carry_out_edits(const Predicate& is_due);
  void carry_out(const Assign& assign);

  Shard& shard_;
  std::vector<Assign> edits_;
};

}  // namespace congru
