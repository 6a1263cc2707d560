#pragma once

#include <functional>
#include <map>

#include "comm/client/parameters.h"
#include "comm/messages/tree_sum.h"
#include "server/shard.h"

namespace congru {

// Parameters in a shard that holds every piece, on the worker's own device. The worker reads the live
// weights, and writes a step's first slice straight into the sum. Slices must come in order. All values are
// rounded as the job's wire formats would round them.
class LocalParameters final : public Parameters {
 public:
  // Called when a slice ends.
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
  void end_slice() override { slice_added_(slice_, tokens_); }

 private:
  struct Own {
    Wire weights_wire = Wire::kFp32;
    Dense rounded_weights;
    bool is_rounded = false;  // For this slice.
    std::optional<DenseTreeSum> dense_sum;
    std::optional<RowTreeSum> row_sum;
  };

  void begin_sums_once();

  Shard& shard_;
  Index slices_;
  bool stale_;
  SliceAdded slice_added_;
  Slice slice_;
  Index tokens_ = 0;
  std::vector<Own> own_;  // By parameter.
  bool sums_begun_ = false;
  // A fused operation writes the gradients of all its parameters, frozen ones too.
  std::map<ParameterId, Dense> unused_gradients_;
};

}  // namespace congru
