#pragma once

#include <algorithm>
#include <vector>

#include "scheduler/observer.h"
#include "scheduler/shard_reports.h"

namespace congru {

// Adds up the scores and times of a step's slices, and of the updates that they went into.
class StepTally {
 public:
  void add_slice(Index worker, const Computed& computed) {
    ++slices_;
    for (const auto& [name, value] : computed.log) {
      const double weight = computed.weight + static_cast<double>(computed.score.tokens);
      log_[name].add(value, weight > 0 ? weight : 1);
    }
    if (worker >= std::ssize(slice_seconds_)) slice_seconds_.resize(worker + 1);
    slice_seconds_[worker].add(computed.cost.seconds, 1);
    report_.score += computed.score;
    cost_ += computed.cost;
    if (worker >= std::ssize(seconds_by_worker_)) seconds_by_worker_.resize(worker + 1);
    report_.pull_seconds.resize(std::max<std::size_t>(report_.pull_seconds.size(), worker + 1));
    report_.pull_seconds[worker] += computed.cost.pull_seconds;
    busiest_seconds_ = std::max(busiest_seconds_, seconds_by_worker_[worker] += computed.cost.seconds);
  }

  // For the slices since the last call. `drain_seconds` passed between the last one's report and the
  // decision.
  void add_update(double norm, const ShardReports::Total& shards, double drain_seconds, Index workers,
                  bool has_servers) {
    const SliceCost cost = std::exchange(cost_, {});
    const double shard_seconds = shards.sum_seconds + shards.update_seconds;
    ++updates_;
    report_.tables = shards.tables;
    report_.fullness = shards.fullness.share;
    report_.norm += norm;
    report_.bytes += cost.bytes;
    report_.compute_seconds =
        std::max(report_.compute_seconds, std::exchange(busiest_seconds_, 0) + shard_seconds);
    seconds_by_worker_.clear();
    if (!has_servers) {
      // The norm is taken inside the worker's last push.
      report_.parts += {cost.seconds - shards.sum_seconds, shard_seconds};
      return;
    }
    const auto count = static_cast<double>(std::max<Index>(1, workers));
    // A pull waits for the update, and the decision for the sums. Either may be over before anyone waits.
    const double update = std::min(shards.update_seconds, cost.pull_seconds / count);
    const double sums = std::min(shards.sum_seconds, drain_seconds);
    report_.parts +=
        {cost.seconds / count, update + sums, cost.pull_seconds / count - update + drain_seconds - sums};
  }

  // A rank has had nothing for the step.
  void skip_slice() { ++slices_; }

  Index slices() const { return slices_; }
  // Its wall time is left for the caller.
  StepReport report(Index step) const {
    StepReport report = report_;
    report.step = step;
    report.norm /= static_cast<double>(updates_);
    for (const auto& [name, mean] : log_) report.log[name] = mean.value();
    for (const Mean& mean : slice_seconds_) report.slice_seconds.push_back(mean.value());
    return report;
  }

 private:
  struct Mean {
    double sum = 0;
    double weights = 0;

    void add(double value, double weight) {
      sum += weight * value;
      weights += weight;
    }
    double value() const { return weights > 0 ? sum / weights : 0; }
  };

  StepReport report_;
  Index slices_ = 0;
  Index updates_ = 0;
  SliceCost cost_;
  std::vector<double> seconds_by_worker_;
  double busiest_seconds_ = 0;
  std::map<std::string, Mean> log_;
  std::vector<Mean> slice_seconds_;  // By worker.
};

}  // namespace congru
