#pragma once

#include <optional>
#include <string>

#include "comm/parameters.h"
#include "worker/layers/usual_bound.h"

namespace congru {

// PyTorch's nn.Linear.
class Affine {
 public:
  // `shape` is [outputs, inputs].
  static void declare(ModelInfo& model_info, const std::string& name, Shape shape, bool with_bias = true);

  Affine(Device& device, const ModelInfo& model_info, const std::string& name);

  // The result is valid until the next call, and `in` must be until `backward`.
  Matrix forward(Parameters& parameters, ConstMatrix in);
  // Pushes its gradients.
  void backward(Parameters& parameters, ConstMatrix out_gradient, Matrix in_gradient,
                Write write = Write::kAssign);

 private:
  Device& device_;
  ParameterId weight_;
  std::optional<ParameterId> bias_;
  ConstMatrix in_;
  Dense out_;
};

}  // namespace congru
