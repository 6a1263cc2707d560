#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/parameters.h"
#include "worker/layers/masks.h"

namespace congru {

// A GRU under PyTorch's parameter names, with dropout on its input, between its layers and on its output.
// Those are the sites 0 to `layers`.
class Recurrent {
 public:
  struct Input {
    Index lanes = 0;
    Ids lengths;
    Matrix values;  // Dropout overwrites them.
    ConstMatrix initial_state;
    Matrix final_state;
    Masks masks;
    bool training = false;
  };

  static void declare(Blueprint& blueprint, const std::string& name, const GruShape& shape);

  // `with_dropout` must be true if any masks will be active.
  Recurrent(Device& device, const Blueprint& blueprint, const std::string& name, const GruShape& shape,
            bool with_dropout);

  // The result is valid until the next call.
  ConstMatrix forward(Parameters& parameters, const Input& input);
  // Room for the gradient of that result.
  Matrix output_gradient();
  // Pushes each stage's gradients as soon as it has them.
  void backward(Parameters& parameters, Matrix input_gradient);

 private:
  // Layers with no dropout between them, which a device runs in one call.
  struct Stage {
    std::unique_ptr<Gru> gru;
    Range cells;
    GruForward pass;
    Dense output;
    Dense dropped;  // Backward needs the output as it was.
    Dense output_gradient;
  };

  Device& device_;
  GruShape shape_;
  ParameterId first_parameter_;
  std::vector<Stage> stages_;
  std::vector<GruCell<const float>> weights_;
  std::vector<GruCell<float>> gradients_;
  Masks masks_;
};

}  // namespace congru
