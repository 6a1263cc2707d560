#include "scheduler/stale_steps.h"

#include <algorithm>

#include "scheduler/step_parts.h"

namespace congru {

StaleSteps::StaleSteps(const TrainSpec& train, Index steps_done, Index meeting_step, WorkerSpeeds& speeds)
    : speeds_(speeds),
      staleness_(train.staleness),
      steps_done_(steps_done),
      highest_begun_(steps_done),
      meeting_step_(meeting_step),
      tracks_(train.slices, {steps_done}) {}

void StaleSteps::hand_out(const std::set<Index>& workers, Outbox& outbox) {
  std::vector<Index> idle;
  std::ranges::set_difference(workers, busy_, std::back_inserter(idle));
  std::ranges::stable_sort(idle, {}, [&](Index worker) { return speeds_.seconds(worker); });
  const Index limit = std::min(meeting_step_, steps_done_ + 1 + staleness_);
  for (const Index worker : idle) {
    const auto track = std::ranges::min_element(
        tracks_, {}, [&](const Track& one) { return one.worker ? limit : one.applied; });
    if (track->worker || track->applied >= limit) return;
    track->worker = worker;
    busy_.insert(worker);
    speeds_.began(worker);
    highest_begun_ = std::max(highest_begun_, track->applied + 1);
    outbox.send(worker_id(worker), Compute{{Split::kTrain, track->applied + 1, track - tracks_.begin()}});
  }
}

void StaleSteps::record(Index worker, const Computed& computed) {
  const Index slice = computed.slice.index;
  if (slice < 0 || slice >= std::ssize(tracks_)) return;
  Track& track = tracks_[slice];
  if (track.worker != worker || computed.slice != Slice{Split::kTrain, track.applied + 1, slice}) return;
  track.computed = computed;
  busy_.erase(worker);
  speeds_.finished(worker);
}

void StaleSteps::take_back(Index worker) {
  busy_.erase(worker);
  for (Track& track : tracks_) {
    if (track.worker == worker) track = {track.applied};
  }
}

void StaleSteps::decide(Decisions& decisions, const ClusterSpec& cluster) {
  for (Track& track : tracks_) {
    if (!track.computed) continue;
    const auto [slice, score, cost] = *track.computed;
    const std::optional<Decisions::Made> made = decisions.decide(slice.step, slice.index, score);
    if (!made) continue;
    track = {slice.step};
    auto& [slices, report] = tallies_[slice.step];
    ++slices;
    report.score += score;
    report.norm += made->norm / static_cast<double>(tracks_.size());
    report.compute_seconds = std::max(report.compute_seconds, cost.seconds + made->shard_seconds());
    report.parts += parts_of_step(cost, cluster.workers, *made, 0, cluster);
    report.bytes += cost.bytes;
  }
}

std::optional<StepReport> StaleSteps::take_step() {
  const auto next = tallies_.find(steps_done_ + 1);
  if (next == tallies_.end() || next->second.slices < std::ssize(tracks_)) return std::nullopt;
  StepReport report = tallies_.extract(next).mapped().report;
  report.step = ++steps_done_;
  return report;
}

}  // namespace congru
