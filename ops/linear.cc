#include "ops/linear.h"

namespace congru {

void linear_forward(Device& device, Linear<const float> layer, ConstMatrix in, Matrix out) {
  device.multiply(
      {.left = in, .right = layer.weight, .right_transposed = true, .out = out, .bias = layer.bias});
}

void linear_backward(Device& device, ConstMatrix weight, ConstMatrix out_gradient, Matrix in_gradient,
                     Write write) {
  device.multiply({.left = out_gradient, .right = weight, .out = in_gradient, .write = write});
}

void linear_gradients(Device& device, ConstMatrix in, ConstMatrix out_gradient, Linear<float> gradients,
                      Write write) {
  if (gradients.bias != nullptr) device.sum_columns(out_gradient, gradients.bias, write);
  device.multiply(
      {.left = out_gradient, .left_transposed = true, .right = in, .out = gradients.weight, .write = write});
}

}  // namespace congru
