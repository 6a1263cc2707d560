#include "scheduler/round.h"

#include <algorithm>
#include <cmath>

namespace congru {

Round::Round(Split split, Index step, Index slices, WorkerSpeeds& speeds)
    : speeds_(speeds), split_(split), step_(step), scores_(slices) {
  for (Index slice = 0; slice < slices; ++slice) open_.insert(open_.end(), slice);
}

bool Round::better_left_to_others(Index worker, const std::set<Index>& workers) {
  const double own = speeds_.seconds(worker);
  if (own <= 2 * speeds_.lowest_seconds()) return false;
  double meanwhile = 0;
  for (const Index other : workers) {
    const double theirs = speeds_.seconds(other);
    if (theirs > 0 && 2 * theirs < own)
      meanwhile += std::floor(own / theirs) - (accounts_[other].slice ? 1 : 0);
  }
  return meanwhile >= static_cast<double>(open_.size());
}

void Round::hand_out(const std::set<Index>& workers, Outbox& outbox) {
  for (const Index worker : workers) {
    if (open_.empty() || *open_.begin() >= done_ + 2 * std::ssize(workers)) return;
    std::optional<Index>& slice = accounts_[worker].slice;
    if (slice || (split_ == Split::kTrain && better_left_to_others(worker, workers))) continue;
    speeds_.began(worker);
    slice = open_.extract(open_.begin()).value();
    outbox.send(worker_id(worker), Compute{{split_, step_, *slice}});
  }
}

void Round::record(Index worker, const Computed& computed) {
  Account& account = accounts_[worker];
  if (!account.slice || computed.slice != Slice{split_, step_, *account.slice}) return;
  account.slice.reset();
  if (split_ == Split::kTrain) {
    account.reported.push_back(computed.slice.index);
    speeds_.finished(worker);
  }
  account.seconds += computed.cost.seconds;
  cost_ += computed.cost;
  scores_[computed.slice.index] = computed.score;
  for (; done_ < slices() && scores_[done_]; ++done_) {
    // An evaluation's slices are never done again, and their tallies may be long.
    if (split_ != Split::kTrain) evaluated_ += std::exchange(*scores_[done_], {});
  }
}

void Round::take_back(Index worker) {
  Account account = std::exchange(accounts_[worker], {});
  if (account.slice) account.reported.push_back(*account.slice);
  for (const Index slice : account.reported) {
    scores_[slice].reset();
    open_.insert(slice);
    done_ = std::min(done_, slice);
  }
}

Score Round::total() const {
  Score total = evaluated_;
  for (const std::optional<Score>& score : scores_) total += score.value();
  return total;
}

double Round::busiest_worker_seconds() const {
  double most = 0;
  for (const auto& entry : accounts_) most = std::max(most, entry.second.seconds);
  return most;
}

std::vector<Index> Round::busy_workers() const {
  std::vector<Index> busy;
  for (const auto& [worker, account] : accounts_) {
    if (account.slice) busy.push_back(worker);
  }
  return busy;
}

}  // namespace congru
