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
  // Before a change that the shard does not report row by row.
  void all_rows_change() { have_all_changed_ = has_sent_early_; }
  // An answer would go to its next incarnation.
  void forget(TaskId worker);

 private:
  struct Waiting {
    TaskId from;
    Pull pull;
    bool is_sent_early = false;
  };

  // It returns whether the pull is done with.
  bool answer_if_open(const Waiting& waiting);
  void send_early_if_due(Waiting& waiting);
  std::vector<Index> changed_among(const RowIds& rows);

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
