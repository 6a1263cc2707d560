#pragma once

#include <optional>

#include "worker/data/lexicon.h"
#include "worker/layers/output.h"

namespace congru {

// The two ends of a model: "embedding", which reads tokens, and "output", which predicts classes. They go
// together because they may share one table, whole or by sampled rows.
class TokenEnds {
 public:
  static void declare_embedding(ModelInfo& model_info, const ModelSpec& spec, Index tokens, float bound);
  // `shape` is [classes, features].
  static void declare_output(ModelInfo& model_info, const ModelSpec& spec, Shape shape, float bound,
                             float bias_bound = 0);
  // Without this bias a GRU saturates while it learns how frequent the classes are.
  static void start_from_frequencies(ModelInfo& model_info, std::span<const Index> counts);

  TokenEnds(Device& device, const Job& job, const ModelInfo& model_info);

  void request(const TokenRows& rows, std::vector<Lookup>& lookups) const;
  // What a training slice will give the device. See Device::upload_ahead.
  void upload_ahead(const TokenRows& rows, Ids targets) const;
  // A row for each input. `rows` must stay as it is until `push`.
  Matrix embed(Parameters& parameters, const TokenRows& rows);

  // Then, in training and in this order: the loss...
  void train_output(Parameters& parameters, ConstMatrix features, Ids targets, Matrix feature_gradient);
  // ...room for the gradient of what `embed` returned...
  Matrix input_gradient() { return embedding_.gradient().row_range({0, rows_->inputs}); }
  // ...and the embedding's push.
  void push(Parameters& parameters);

  // A training slice can go forward up to the output layer, whose weights come last, while those still
  // travel.
  bool can_go_forward(const Parameters& parameters) const {
    return parameters.arrived_before(first_of_output_);
  }
  Output& output() { return output_; }

 private:
  Device& device_;
  Table embedding_;
  std::optional<Table> untied_vectors_;
  Output output_;
  ParameterId first_of_output_;
  const TokenRows* rows_ = nullptr;
  Matrix embedded_;
};

}  // namespace congru
