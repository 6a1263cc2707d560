#pragma once

#include "ops/attention.h"
#include "worker/layers/affine.h"
#include "worker/layers/ragged_gru.h"
#include "worker/layers/table.h"

namespace congru {

// What a decoder reads of its source: the state that it starts from, and attention over every token.
class Encoder {
 public:
  static void declare(ModelInfo& model_info, const ModelSpec& spec, Index tokens);

  Encoder(Device& device, const ModelInfo& model_info, const ModelSpec& spec);

  void request(const ExampleBatch& batch, std::vector<Lookup>& lookups) const {
    embedding_.request(batch.source, lookups);
  }
  // The decoder's first state, which is the same in each of its layers.
  ConstMatrix read(Parameters& parameters, const ExampleBatch& batch, const Masks& masks, bool training);
  // Any number of times after `read`. `queries` is time-major over the batch's lanes.
  void attend(ConstMatrix queries, Matrix context);

  // After one `attend`, and in this order. The first adds to `query_gradient`, and the second pushes.
  void attention_backward(ConstMatrix context_gradient, Matrix query_gradient);
  void backward(Parameters& parameters, const ExampleBatch& batch, ConstMatrix state_gradient);

 private:
  Device& device_;
  Index layers_;
  Table embedding_;
  RaggedGru gru_;
  Affine bridge_;
  Affine key_;
  Attention attention_;
  Pooling pooling_;
  AttentionForward attended_;
  Matrix start_;
  Dense mean_{device_};
  Dense state_{device_};
  Dense key_gradient_{device_};
  Dense start_gradient_{device_};
  Dense mean_gradient_{device_};
};

}  // namespace congru
