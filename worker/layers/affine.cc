#include "worker/layers/affine.h"

#include <algorithm>

#include "ops/linear.h"

namespace congru {

void Affine::declare(ModelInfo& model_info, const std::string& name, Shape shape, bool with_bias) {
  const float bound = usual_bound(shape[1]);
  model_info.parameters.push_back({name + ".weight", shape, Storage::kDense, bound});
  if (with_bias) model_info.parameters.push_back({name + ".bias", {shape[0]}, Storage::kDense, bound});
}

Affine::Affine(Device& device, const ModelInfo& model_info, const std::string& name)
    : device_(device), weight_(model_info.find(name + ".weight")), out_(device) {
  if (std::ranges::count(model_info.parameters, name + ".bias", &ParameterSpec::name) > 0)
    bias_ = model_info.find(name + ".bias");
}

Matrix Affine::forward(Parameters& parameters, ConstMatrix in) {
  in_ = in;
  const ConstMatrix weight = parameters.dense(weight_);
  linear_forward(device_, {weight, bias_ ? parameters.dense(*bias_).data : nullptr}, in,
                 out_.resize(in.rows, weight.rows));
  return out_.view();
}

void Affine::backward(Parameters& parameters, ConstMatrix out_gradient, Matrix in_gradient, Write write) {
  linear_backward(device_, parameters.dense(weight_), out_gradient, in_gradient, write);
  linear_gradients(device_, in_, out_gradient,
                   {parameters.gradient(weight_), bias_ ? parameters.gradient(*bias_).data : nullptr},
                   Write::kAssign);
  parameters.push(weight_);
  if (bias_) parameters.push(*bias_);
}

}  // namespace congru
