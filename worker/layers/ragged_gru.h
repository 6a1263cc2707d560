#pragma once

#include "worker/data/example_batch.h"
#include "worker/layers/padding.h"
#include "worker/layers/recurrent.h"

namespace congru {

// A GRU over tokens that are listed without padding, so that padding touches no row of a table.
class RaggedGru {
 public:
  RaggedGru(Device& device, const ModelInfo& model_info, const std::string& name, const GruShape& shape,
            bool with_dropout)
      : device_(device),
        gru_(device, model_info, name, shape, with_dropout),
        padded_(device),
        padded_gradient_(device) {}

  // `input.values` has a row for each token of `sequences`. The result is padded, and time-major.
  ConstMatrix forward(Parameters& parameters, const Ragged& sequences, Recurrent::Input input) {
    rows_ = sequences.rows;
    input.lanes = sequences.lanes();
    input.lengths = sequences.lengths;
    input.values =
        pad(device_, input.values, rows_, padded_.resize(sequences.padded_rows(), input.values.cols));
    return gru_.forward(parameters, input);
  }

  Matrix output_gradient() { return gru_.output_gradient(); }

  void backward(Parameters& parameters, Matrix token_gradient, Matrix initial_gradient = {}) {
    gru_.backward(parameters, padded_gradient_.resize(padded_.rows(), padded_.cols()), initial_gradient);
    device_.gather_rows(padded_gradient_.view(), rows_, token_gradient);
  }

  // For input that needs no padding.
  Recurrent& plain() { return gru_; }

 private:
  Device& device_;
  Recurrent gru_;
  Ids rows_;
  Dense padded_;
  Dense padded_gradient_;
};

}  // namespace congru
