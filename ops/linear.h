#pragma once

#include "ops/device.h"

namespace congru {

void linear_forward(Device& device, Linear<const float> layer, ConstMatrix in, Matrix out);

// The gradient of the input.
void linear_backward(Device& device, ConstMatrix weight, ConstMatrix out_gradient, Matrix in_gradient,
                     Write write);

// The gradients of the weights.
void linear_gradients(Device& device, ConstMatrix in, ConstMatrix out_gradient, Linear<float> gradients,
                      Write write);

}  // namespace congru
