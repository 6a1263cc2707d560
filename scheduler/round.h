#pragma once

#include <optional>
#include <vector>

#include "comm/role.h"

namespace congru {

// The slices of one step or one evaluation, from handing them out to adding up their scores.
class Round {
 public:
  Round(Split split, Index step, Index slices, Index workers);

  // Gives the lowest open slices to idle workers. It stays within a window of the lowest unfinished one,
  // which bounds the gradients that a server must hold back.
  void hand_out(Outbox& outbox);
  // Ignores repeats, and slices of other rounds.
  void record(Index worker, const Computed& computed);

  Split split() const { return split_; }
  Index slices() const { return std::ssize(scores_); }
  // Those before the lowest unfinished one.
  Index slices_done() const { return done_; }
  bool complete() const { return done_ == slices(); }
  // In slice order, whatever order they finished in.
  Score total() const;
  double busiest_worker_seconds() const;

 private:
  struct Assignment {
    std::optional<Index> slice;
    double seconds = 0;
  };

  Split split_;
  Index step_;
  std::vector<std::optional<Score>> scores_;
  std::vector<Assignment> workers_;
  Index handed_out_ = 0;
  Index done_ = 0;
};

}  // namespace congru
