#include "worker/layers/encoder.h"

namespace congru {
namespace {

// The width covers both directions.
GruShape gru_shape(const ModelSpec& spec) {
  return {spec.embedding, spec.hidden / (spec.bidirectional ? 2 : 1), spec.layers, spec.bidirectional};
}

}  // namespace

void Encoder::declare(ModelInfo& model_info, const ModelSpec& spec, Index tokens) {
  Table::declare(model_info, {"source_embedding.weight",
                              {tokens, spec.embedding},
                              spec.sparse ? Storage::kRows : Storage::kDense,
                              usual_bound(spec.embedding)});
  Recurrent::declare(model_info, "encoder", gru_shape(spec), spec.dropout > 0);
  Affine::declare(model_info, "bridge", {spec.hidden, spec.hidden});
  Affine::declare(model_info, "key", {spec.hidden, spec.hidden}, false);
  for (const Operation operation : {Operation::kPooling, Operation::kTanh, Operation::kAttention})
    model_info.workload.need({operation});
  // The padded input and the keys, each with a gradient.
  model_info.workload.activation_floats += {2 * (spec.embedding + spec.hidden)};
}

Encoder::Encoder(Device& device, const ModelInfo& model_info, const ModelSpec& spec)
    : device_(device),
      layers_(spec.layers),
      embedding_(device, model_info, "source_embedding.weight"),
      gru_(device, model_info, "encoder", gru_shape(spec), spec.dropout > 0),
      bridge_(device, model_info, "bridge"),
      key_(device, model_info, "key"),
      attention_(device) {}

ConstMatrix Encoder::read(Parameters& parameters, const ExampleBatch& batch, const Masks& masks,
                          bool training) {
  const Ragged& source = batch.inputs;
  const ConstMatrix memory = gru_.forward(parameters, source,
                                          {.values = embedding_.look_up(parameters, batch.source),
                                           .masks = masks,
                                           .training = training,
                                           .drops_output = false});
  attended_ = {.lengths = source.lengths, .keys = key_.forward(parameters, memory), .values = memory};
  pooling_ = {Pool::kMean, source.lengths, memory, mean_.resize(source.lanes(), memory.cols)};
  device_.pool(pooling_);
  start_ = bridge_.forward(parameters, mean_.view());
  device_.tanh(start_);
  const Matrix state = state_.resize(start_.rows, layers_ * start_.cols);
  for (Index layer = 0; layer < layers_; ++layer)
    device_.copy(start_, state.col_range({layer * start_.cols, start_.cols}), Write::kAssign);
  return state;
}

void Encoder::attend(ConstMatrix queries, Matrix context) {
  attended_.queries = queries;
  attended_.context = context;
  attention_.forward(attended_);
}

void Encoder::attention_backward(ConstMatrix context_gradient, Matrix query_gradient) {
  attention_.backward(
      attended_, {context_gradient, query_gradient,
                  key_gradient_.resize(attended_.keys.rows, attended_.keys.cols), gru_.output_gradient()});
}

void Encoder::backward(Parameters& parameters, const ExampleBatch& batch, ConstMatrix state_gradient) {
  const Matrix start_gradient = start_gradient_.resize(start_.rows, start_.cols);
  for (Index layer = 0; layer < layers_; ++layer) {
    device_.copy(state_gradient.col_range({layer * start_.cols, start_.cols}), start_gradient,
                 layer == 0 ? Write::kAssign : Write::kAdd);
  }
  device_.tanh_backward(start_, start_gradient);
  bridge_.backward(parameters, start_gradient, mean_gradient_.resize(mean_.rows(), mean_.cols()));
  device_.pool_backward(pooling_, mean_gradient_.view(), gru_.output_gradient());
  key_.backward(parameters, key_gradient_.view(), gru_.output_gradient(), Write::kAdd);
  gru_.backward(parameters, embedding_.gradient());
  embedding_.push(parameters, batch.source);
}

}  // namespace congru
