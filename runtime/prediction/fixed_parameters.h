#pragma once

#include <string>
#include <vector>

#include "comm/client/parameters.h"
#include "ops/cpu/fixed_weights.h"
#include "saves/saved_step.h"

namespace congru {

// Weights that no longer change, each parameter whole on one device. Any number of threads may read them.
class FixedParameters final : public Parameters {
 public:
  // No trained parameter of the model info may go by rows. It must outlive this.
  FixedParameters(Device& device, const ModelInfo& model_info);

  void load_model(const Path& file);
  void load_checkpoint(const SavedStep& saved);

  // Once they are loaded, for each device that computes with them.
  void promise_to(Device& device) { device.rely_on(fixed_); }

  void pull(const Slice& /*slice*/, std::span<const Lookup> /*lookups*/) override {}
  void receive(TaskId /*from*/, const Message& /*message*/) override {}
  PullState state() const override { return PullState::kArrived; }
  ConstMatrix dense(ParameterId parameter) override { return weights_[parameter].view(); }

  void gather(const Lookup& /*lookup*/, Matrix /*out*/) override { refuse(); }
  Matrix gradient(ParameterId /*parameter*/) override { refuse(); }
  void push(ParameterId /*parameter*/) override { refuse(); }
  void push(ParameterId /*table*/, const RowSparse& /*rows*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse();
  void append(ParameterId parameter, std::span<const float> values);

  Device& device_;
  const ModelInfo& model_info_;
  std::vector<Dense> weights_;
  std::vector<Index> filled_;
  cpu::FixedWeights fixed_;
};

}  // namespace congru
