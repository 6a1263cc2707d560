#include "worker/worker.h"

#include <algorithm>

#include "base/error.h"

namespace congru {

Worker::Worker(const Start& start, Index rank, Model& model, Parameters& parameters, Outbox& outbox)
    : rank_(rank),
      workers_(start.job.cluster.workers),
      slices_(start.job.train.slices),
      slices_of_split_{slices_, start.model_info.valid_slices, start.model_info.test_slices},
      model_(model),
      parameters_(parameters),
      outbox_(outbox),
      pulls_early_(start.job.cluster.servers > 0 && start.job.train.staleness == 0 && !start.measures_links),
      has_tables_(std::ranges::count(start.model_info.parameters, Storage::kRows, &ParameterSpec::storage) >
                  0),
      bytes_reported_(outbox.bytes_moved()) {}

void Worker::receive(TaskId from, Message message) {
  const auto* compute = std::get_if<Compute>(&message);
  if (compute == nullptr) return parameters_.receive(from, message);
  const Slice& slice = compute->slice;
  if (slice.index >= slices_of_split_.at(static_cast<std::size_t>(slice.split)))
    throw Error("there is no slice {} of the {} split", slice.index, name_of(slice.split));
  if (compute->run.count > 1 && (slice.split != Split::kTrain || compute->slices != slices_))
    throw Error("a run of slices is for a training step of {}", slices_);
  since_begun_ = {};
  slice_ = slice;
  compute_ = *compute;
  parameters_.begin_pushes(compute_);
  if (std::exchange(begun_early_, std::nullopt) != slice) begin(slice);
  seconds_ = since_begun_.seconds();
}

void Worker::begin(const Slice& slice) {
  model_.begin(parameters_, slice, likely_after(slice));
  if (pulls_early_ && compute_.run_repeats && has_tables_ && parameters_.takes_hints())
    model_.prefetch(parameters_);
}

// Unless its run repeats, a worker can only guess. Slices go out in ascending order to workers in rank order,
// so workers of equal speed take turns.
Slice Worker::likely_after(const Slice& slice) const {
  if (const Range run = compute_.run; compute_.run_repeats) {
    return slice.index + 1 < run.end() ? Slice{Split::kTrain, slice.step, slice.index + 1}
                                       : Slice{Split::kTrain, slice.step + 1, run.first};
  }
  if (slice.split == Split::kTrain && slice.index + workers_ < slices_) {
    return {Split::kTrain, slice.step, slice.index + workers_};
  }
  return {Split::kTrain, slice.step + (slice.split == Split::kTrain ? 1 : 0), rank_ % slices_};
}

// The pull waits at the servers, so the weights leave the moment that they are updated. Where slices go to
// whichever worker is free, the guess would often be wrong, and the weights would travel twice.
void Worker::pull_next_early() {
  if (!pulls_early_ || !compute_.run_repeats) return;
  begin(begun_early_.emplace(likely_after(compute_.slice)));
}

bool Worker::work() {
  if (slice_ && parameters_.state() == PullState::kPassed) slice_.reset();
  if (!slice_ || !model_.can_advance(parameters_)) return false;
  const Stopwatch watch;
  const std::optional<Score> score = model_.advance(parameters_);
  seconds_ += watch.seconds();
  if (score) {
    const Index moved = outbox_.bytes_moved();
    const SliceCost cost{seconds_, since_begun_.seconds() - seconds_,
                         moved - std::exchange(bytes_reported_, moved)};
    outbox_.send(kScheduler, Computed{*slice_, *score, cost, compute_.attempt});
    slice_.reset();
    pull_next_early();
  }
  return true;
}

}  // namespace congru
