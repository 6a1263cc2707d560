#pragma once

#include <map>
#include <memory>
#include <optional>

#include "comm/messages/role.h"
#include "server/shard.h"

namespace congru {

// Turns a shard's pushes into the sums that the scheduler decides on, and reports each. A slice pushes each
// stream once. A stream is a dense piece, or a table, which comes in parts under the id of its first piece.
class Sums {
 public:
  virtual ~Sums() = default;

  // The first step that is not applied: of that slice, or of the slowest.
  virtual Index open_step(std::optional<Index> slice) const = 0;
  // Call this before `add` and `end_slice`. It returns false for an attempt that a later one has replaced. A
  // new one removes from the sum what the earlier ones have pushed.
  virtual bool accept_attempt(Index slice, Index attempt) = 0;
  // A part that fits the shard, for the open step of its slices, which are a node of
  // comm/messages/tree_sum.h. A repeat is dropped.
  virtual void add(PieceId stream, Range slices, Gradient part) = 0;
  // Ends the streams of the slice's open step that it has not pushed.
  virtual void end_slice(Index slice) = 0;
  // For a worker in this process, which has put its slice straight into the shard.
  virtual void added_in_place(Index slice, Index tokens) = 0;
  // For that step, if all its slices are added in place and there is no staleness.
  virtual void apply_when_summed(const ApplyWhenSummed& /*order*/) {}
  // For its slice's open step, which it ends. It only begins the shard's update, which must be continued to
  // its end before any call but `open_step`.
  virtual void apply(const Apply& apply) = 0;
  virtual void continue_update(Index blocks) = 0;
};

// All slices of a step as one sum; or, with staleness, each slice on its own.
std::unique_ptr<Sums> make_sums(Shard& shard, const Job& job, const Slicing& slicing, Outbox& outbox);

}  // namespace congru
