#pragma once

#include <map>

#include "scheduler/dispatcher.h"

namespace congru {

// Slices that go forward only. Their scores are added in slice order, whatever order they finish in.
class Evaluation {
 public:
  // It uses the weights as they are before `step`.
  Evaluation(Split split, Index step, Index slices, Dispatcher& dispatcher)
      : split_(split), slices_(slices), dispatcher_(dispatcher) {
    for (Index slice = 0; slice < slices; ++slice) dispatcher.add({{split, step, slice}});
  }

  void record(Index worker, const Computed& computed) {
    if (!dispatcher_.finish(worker, computed)) return;
    early_[computed.slice.index] = computed.score;
    for (; early_.contains(slices_done_); ++slices_done_) total_ += early_.extract(slices_done_).mapped();
  }
  void discard_slices_of(Index worker) {
    if (const std::optional<Slice> slice = dispatcher_.release(worker)) dispatcher_.add({*slice});
  }

  Split split() const { return split_; }
  Index slices() const { return slices_; }
  // Those before the lowest unfinished one.
  Index slices_done() const { return slices_done_; }
  bool complete() const { return slices_done_ == slices_; }
  const Score& total() const { return total_; }

 private:
  Split split_;
  Index slices_;
  Dispatcher& dispatcher_;
  Index slices_done_ = 0;
  std::map<Index, Score> early_;  // By slice.
  Score total_;
};

}  // namespace congru
