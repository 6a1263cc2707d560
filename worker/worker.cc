#include "worker/worker.h"

namespace congru {

Worker::Worker(const Start& start, Index rank, Model& model, Parameters& parameters, Outbox& outbox)
    : rank_(rank),
      workers_(start.job.cluster.workers),
      slices_(start.job.train.slices),
      model_(model),
      parameters_(parameters),
      outbox_(outbox) {}

void Worker::receive(TaskId from, Message message) {
  const auto* compute = std::get_if<Compute>(&message);
  if (compute == nullptr) return parameters_.receive(from, message);
  if (compute->slice == slice_ || compute->slice == finished_) return;
  const Stopwatch watch;
  slice_ = compute->slice;
  model_.begin(parameters_, compute->slice, likely_after(compute->slice));
  seconds_ = watch.seconds();
}

// Slices go out in ascending order to workers in rank order, so workers of equal speed take turns.
Slice Worker::likely_after(const Slice& slice) const {
  if (slice.split == Split::kTrain && slice.index + workers_ < slices_) {
    return {Split::kTrain, slice.step, slice.index + workers_};
  }
  return {Split::kTrain, slice.step + (slice.split == Split::kTrain ? 1 : 0), rank_ % slices_};
}

bool Worker::work() {
  if (slice_ && parameters_.state() == PullState::kPassed) slice_.reset();
  if (!slice_ || parameters_.state() != PullState::kArrived) return false;
  const Stopwatch watch;
  const std::optional<Score> score = model_.advance(parameters_);
  seconds_ += watch.seconds();
  if (score) {
    outbox_.send(kScheduler, Computed{*slice_, *score, seconds_});
    finished_ = std::exchange(slice_, std::nullopt);
  }
  return true;
}

}  // namespace congru
