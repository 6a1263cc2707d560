#pragma once

#include <string>

#include "data/batches/candidates.h"
#include "data/batches/ragged.h"
#include "job/job.h"
#include "models/tape/operations.h"

// The layers that have parameters, under PyTorch's names. A layer holds only its parameters' numbers, so a
// pass may use it any number of times.

namespace congru {

// PyTorch's starting distance from zero for a layer with that many inputs.
float usual_bound(Index inputs);

// The parameters of a model, in the order in which its layers are made. Weights arrive in that order, so a
// model should make its layers in the order in which it uses them.
class ParameterList {
 public:
  // For a new model. Layers add theirs.
  explicit ParameterList(ModelInfo& model_info) : model_info_(model_info), growing_(&model_info) {}
  // For one that has them already. Layers find theirs by name, whatever shape they ask for.
  explicit ParameterList(const ModelInfo& model_info) : model_info_(model_info) {}

  ParameterId add(ParameterSpec spec);
  ParameterId find(std::string_view name) const { return model_info_.find(name); }

 private:
  const ModelInfo& model_info_;
  ModelInfo* growing_ = nullptr;
};

// nn.Embedding.
class Embedding {
 public:
  // Its rows are model.embedding wide. They go by rows if model.sparse says so.
  Embedding(ParameterList& list, const std::string& name, Index rows, const ModelSpec& spec, float bound);
  Embedding(ParameterList& list, ParameterSpec weight) : id_(list.add(std::move(weight))) {}

  ParameterId id() const { return id_; }
  Tensor operator()(Tape& tape, const RowIndex& ids) const { return look_up(tape, id_, ids); }

 private:
  ParameterId id_;
};

// nn.Linear.
class LinearLayer {
 public:
  enum Bias : bool { kWithoutBias, kWithBias };

  LinearLayer(ParameterList& list, const std::string& name, Index inputs, Index outputs,
              Bias bias = kWithBias);

  Tensor weight(Tape& tape) const { return tape.parameter(weight_); }
  Tensor operator()(Tensor in) const;

 private:
  ParameterId weight_;
  std::optional<ParameterId> bias_;
};

// nn.GRU. Where the job has dropout, it acts between the layers.
class GruLayers {
 public:
  GruLayers(ParameterList& list, const std::string& name, const GruShape& shape, const ModelSpec& spec);

  const GruShape& shape() const { return shape_; }
  GruOutput operator()(const GruInput& input) const;
  // For sequences that are padded, and that start from zeros.
  Tensor operator()(Tensor padded, const Ragged& sequences) const {
    return (*this)({padded, sequences.lanes(), sequences.lengths}).sequence;
  }
  // The same, where each row is just a token's vector.
  Tensor over_tokens(Tensor padded, const Ragged& sequences) const {
    return (*this)({.sequence = padded,
                    .lanes = sequences.lanes(),
                    .lengths = sequences.lengths,
                    .has_tokens = true})
        .sequence;
  }

 private:
  GruShape shape_;
  bool has_dropout_;
  ParameterId first_weight_ = -1;
};

// Between a row for each token, lane after lane, and the padded sequence. Only real tokens touch a table's
// rows.
inline Tensor pad(Tensor tokens, const Ragged& sequences) {
  return place_rows(tokens, sequences.rows, sequences.padded_rows());
}
inline Tensor unpad(Tensor padded, const Ragged& sequences) { return take_rows(padded, sequences.rows); }

// "output": the linear layer before a softmax over classes, with its loss. It follows model.tied,
// model.samples and train.smoothing.
class ClassOutput {
 public:
  // "embedding", for a model whose output may share that table.
  static Embedding embedding(ParameterList& list, Index rows, const ModelSpec& spec, float bound);

  ClassOutput(ParameterList& list, const Job& job, Index features, Index classes, float bound,
              float bias_bound = 0);

  ParameterId weight() const { return weight_; }
  ParameterId bias() const { return bias_; }
  // Records the loss. `candidates` count only under a sampled softmax.
  void loss(Tensor features, Ids targets, const Candidates& candidates) const;

 private:
  bool sampled_;
  double smoothing_;
  ParameterId weight_;
  ParameterId bias_;
};

// Without this bias a GRU saturates while it learns how frequent the classes are.
void start_output_from_frequencies(ModelInfo& model_info, std::span<const Index> counts);

}  // namespace congru
