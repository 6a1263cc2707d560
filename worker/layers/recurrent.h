#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/parameters.h"
#include "worker/layers/masks.h"

namespace congru {

// One that reads the embedding, in one direction.
inline GruShape forward_gru(const ModelSpec& spec) { return {spec.embedding, spec.hidden, spec.layers}; }

// A GRU under PyTorch's parameter names, with dropout on its input, between its layers and, unless told
// otherwise, on its output. Those are the sites 0 to `layers`.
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
    bool drops_output = true;
    const RowIndex* ids = nullptr;  // If the values are their rows of a table. See GruForward::input_ids.
  };

  // `with_dropout` must be true if any masks will be active.
  static void declare(ModelInfo& model_info, const std::string& name, const GruShape& shape,
                      bool with_dropout);

  Recurrent(Device& device, const ModelInfo& model_info, const std::string& name, const GruShape& shape,
            bool with_dropout);

  // The result is valid until the next call.
  ConstMatrix forward(Parameters& parameters, const Input& input);
  // Room for the gradient of that result.
  Matrix output_gradient();
  // Pushes each stage's gradients as soon as it has them.
  void backward(Parameters& parameters, Matrix input_gradient, Matrix initial_gradient = {});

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

  bool drops_after(const Stage& stage) const {
    return masks_.active() && (drops_output_ || &stage != &stages_.back());
  }
  Range state_of(const Stage& stage) const {
    return {stage.cells.first * shape_.hidden, stage.cells.count * shape_.hidden};
  }

  Device& device_;
  GruShape shape_;
  ParameterId first_parameter_;
  std::vector<Stage> stages_;
  std::vector<GruCell<const float>> weights_;
  std::vector<GruCell<float>> gradients_;
  Masks masks_;
  bool drops_output_ = true;
};

}  // namespace congru
