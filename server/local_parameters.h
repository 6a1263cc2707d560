#pragma once

#include <functional>

#include "comm/parameters.h"
#include "server/shard.h"

namespace congru {

// Parameters in a shard that holds every piece, on the worker's own device. The worker reads the live
// weights, and writes a step's first slice straight into the sum. Slices must come in order.
class LocalParameters final : public Parameters {
 public:
  // For training. `slice_added` is called when a slice has pushed every parameter.
  LocalParameters(Shard& shard, const Job& job, std::function<void(const Slice&)> slice_added);
  // For reading only.
  explicit LocalParameters(Shard& shard) : LocalParameters(shard, {}, {}) {}

  void pull(const Slice& slice, std::span<const Lookup> lookups) override;
  void receive(TaskId /*from*/, const Message& /*message*/) override {}
  PullState state() const override { return PullState::kArrived; }

  ConstMatrix dense(ParameterId parameter) override;
  void gather(const Lookup& lookup, Matrix out) override;

  Matrix gradient(ParameterId parameter) override;
  void push(ParameterId parameter) override;
  void push(ParameterId table, const RowSparse& rows) override;

 private:
  Range blocks(ParameterId parameter) const;
  bool opens_sum() const { return slice_.index == 0 || stale_; }
  void count_push();

  Shard& shard_;
  Wire wire_;
  bool stale_;
  std::function<void(const Slice&)> slice_added_;
  Slice slice_;
  Index pushed_ = 0;
  Dense later_slice_;  // Laid out as the dense sum is.
};

}  // namespace congru
