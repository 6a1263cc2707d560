#pragma once

#include <functional>
#include <vector>

#include "server/answers.h"

namespace congru {

// Answers each pull once its step has opened. A prefetch gets its rows a step earlier, and then those again
// that have changed since. So its worker has just what a late pull would have given.
class WaitingPulls {
 public:
  // The first step that is not applied: of that slice, or of the slowest.
  using OpenStep = std::function<Index(std::optional<Index> slice)>;

  WaitingPulls(Shard& shard, Answers& answers, Outbox& outbox, Index rank, OpenStep open_step);
  WaitingPulls(const WaitingPulls&) = delete;

  // Its rows must be the shard's.
  void add(TaskId from, Pull pull);
  // After an update has begun.
  void step_opened();
  // A pull whose rows are on disk holds no other up. This waits a moment for the first of those, and returns
  // whether there was one.
  bool wait_for_disk();
  // Before the weights change, which pulls that have come earlier must not see.
  void answer_in_spite_of_disk();
  // Before a change that the shard does not report row by row.
  void all_rows_change() { have_all_changed_ = has_sent_early_; }
  // An answer would go to its next incarnation.
  void forget(TaskId worker);

 private:
  struct Waiting {
    TaskId from;
    Pull pull;
    Index reading = 0;  // Its ticket of ReadAhead, or 0.
    bool is_sent_early = false;
  };

  // It returns whether the pull is done with.
  bool answer_if_open(const Waiting& waiting);
  bool is_open(const Pull& pull) const { return pull.step <= open_step_(pull.slice); }
  bool is_due_early(const Waiting& waiting) const;
  void send_early_if_due(Waiting& waiting);
  std::vector<Index> changed_among(const RowIds& rows);

  Tables& tables_;
  Answers& answers_;
  Outbox& outbox_;
  Index rank_;
  OpenStep open_step_;
  std::vector<Waiting> waiting_;
  bool has_sent_early_ = false;
  std::vector<std::vector<Index>> changed_;  // By table, since then.
  bool have_all_changed_ = false;
};

}  // namespace congru
