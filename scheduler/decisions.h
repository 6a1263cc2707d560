#pragma once

#include <optional>

#include "scheduler/membership.h"
#include "scheduler/schedule.h"
#include "scheduler/shard_reports.h"

namespace congru {

// Tells all shards how to apply what they have summed.
class Decisions {
 public:
  struct Made {
    double norm = 0;  // Before clipping.
    // Of the slowest shard. The update is that of the step before.
    double sum_seconds = 0;
    double update_seconds = 0;

    double shard_seconds() const { return sum_seconds + update_seconds; }
  };

  Decisions(const TrainSpec& train, const Schedule& schedule, const Membership& membership, Outbox& outbox)
      : train_(train), schedule_(schedule), membership_(membership), outbox_(outbox) {}

  void restart(Index steps_done);
  // Whether the worker's own GPU clips and applies each step, before the scheduler hears that it is summed.
  bool left_to_the_gpu() const;
  // Before any slice of the step is handed out.
  void begin_step(Index step);
  void record(TaskId holder, Summed summed);
  // Nothing while a shard has yet to report. A loss or a norm that is not finite is an Error.
  std::optional<Made> decide(Index step, Index slice, const Score& score);

 private:
  const TrainSpec& train_;
  const Schedule& schedule_;
  const Membership& membership_;
  Outbox& outbox_;
  ShardReports reports_;
  Index updates_ = 0;
};

void check_finite(Index step, const Score& score, double norm = 0);

}  // namespace congru
