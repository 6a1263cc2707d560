#include "scheduler/round.h"

#include <algorithm>

namespace congru {

Round::Round(Split split, Index step, Index slices, Index workers)
    : split_(split), step_(step), scores_(slices), workers_(workers) {}

void Round::hand_out(Outbox& outbox) {
  const Index limit = std::min(slices(), done_ + 2 * std::ssize(workers_));
  for (Index rank = 0; rank < std::ssize(workers_) && handed_out_ < limit; ++rank) {
    if (workers_[rank].slice) continue;
    workers_[rank].slice = handed_out_;
    outbox.send(worker_id(rank), Compute{{split_, step_, handed_out_++}});
  }
}

void Round::record(Index worker, const Computed& computed) {
  Assignment& assignment = workers_.at(worker);
  if (!assignment.slice || computed.slice != Slice{split_, step_, *assignment.slice}) return;
  assignment.slice.reset();
  assignment.seconds += computed.seconds;
  scores_[computed.slice.index] = computed.score;
  while (done_ < slices() && scores_[done_]) ++done_;
}

Score Round::total() const {
  Score total;
  for (const std::optional<Score>& score : scores_) total += score.value();
  return total;
}

double Round::busiest_worker_seconds() const {
  return std::ranges::max_element(workers_, {}, &Assignment::seconds)->seconds;
}

}  // namespace congru
