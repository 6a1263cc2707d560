#pragma once

#include <functional>
#include <map>

#include "comm/parameters.h"
#include "server/shard.h"

namespace congru {

// Parameters in a shard that holds every piece, on the worker's own device. The worker reads the live
// weights, and writes a step's first slice straight into the sum. Slices must come in order.
class LocalParameters final : public Parameters {
 public:
  // Called when a slice has pushed every parameter.
  using SliceAdded = std::function<void(const Slice&, Index tokens)>;

  // For training.
  LocalParameters(Shard& shard, const Job& job, SliceAdded slice_added);
  // For reading only.
  explicit LocalParameters(Shard& shard) : LocalParameters(shard, {}, {}) {}

  void pull(const Slice& slice, std::span<const Lookup> lookups) override;
  void receive(TaskId /*from*/, const Message& /*message*/) override {}
  PullState state() const override { return PullState::kArrived; }

  ConstMatrix dense(ParameterId parameter) override;
  void gather(const Lookup& lookup, Matrix out) override;

  void set_tokens(Index tokens) override { tokens_ = tokens; }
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
  SliceAdded slice_added_;
  Slice slice_;
  Index tokens_ = 0;
  Index pushed_ = 0;
  Dense later_slice_;  // Laid out as the dense sum is.
  // A fused operation writes the gradients of all its parameters, frozen ones too.
  std::map<ParameterId, Dense> unused_gradients_;
};

}  // namespace congru
