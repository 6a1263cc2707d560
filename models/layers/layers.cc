#include "models/layers/layers.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

namespace congru {
namespace {

constexpr const char* kEmbeddingName = "embedding.weight";
constexpr Index kWeightsOfACell = 4;

Storage storage_of_inputs(const ModelSpec& spec) { return spec.sparse ? Storage::kRows : Storage::kDense; }
// A full softmax touches every row.
Storage storage_of_classes(const ModelSpec& spec) {
  return spec.samples > 0 ? storage_of_inputs(spec) : Storage::kDense;
}

}  // namespace

float usual_bound(Index inputs) { return static_cast<float>(1 / std::sqrt(static_cast<double>(inputs))); }

ParameterId ParameterList::add(ParameterSpec spec) {
  if (growing_ == nullptr) return model_info_.find(spec.name);
  growing_->parameters.push_back(std::move(spec));
  return std::ssize(growing_->parameters) - 1;
}

Embedding::Embedding(ParameterList& list, const std::string& name, Index rows, const ModelSpec& spec,
                     float bound)
    : Embedding(list, {name + ".weight", {rows, spec.embedding}, storage_of_inputs(spec), bound}) {}

LinearLayer::LinearLayer(ParameterList& list, const std::string& name, Index inputs, Index outputs, Bias bias)
    : weight_(list.add({name + ".weight", {outputs, inputs}, Storage::kDense, usual_bound(inputs)})) {
  if (bias == kWithBias) bias_ = list.add({name + ".bias", {outputs}, Storage::kDense, usual_bound(inputs)});
}

Tensor LinearLayer::operator()(Tensor in) const {
  Tape& tape = in.tape();
  const Tensor matrix = weight(tape);
  return linear(in, matrix, bias_ ? tape.parameter(*bias_) : Tensor());
}

GruLayers::GruLayers(ParameterList& list, const std::string& name, const GruShape& shape,
                     const ModelSpec& spec)
    : shape_(shape), has_dropout_(spec.dropout > 0) {
  const Index width = kGates * shape.hidden;
  for (Index cell = 0; cell < shape.cells(); ++cell) {
    const Index layer = cell / shape.directions();
    const auto add = [&](std::string_view part, Shape extents) {
      return list.add({.name = fmt::format("{}.{}_l{}{}", name, part, layer,
                                           cell % shape.directions() == 1 ? "_reverse" : ""),
                       .shape = std::move(extents),
                       .bound = usual_bound(shape.hidden)});
    };
    const ParameterId first = add("weight_ih", {width, shape.input_of(layer)});
    if (cell == 0) first_weight_ = first;
    add("weight_hh", {width, shape.hidden});
    add("bias_ih", {width});
    add("bias_hh", {width});
  }
}

// Layers with no dropout between them run as one operation.
GruOutput GruLayers::operator()(const GruInput& input) const {
  if (!has_dropout_ || shape_.layers == 1) return gru(shape_, first_weight_, input);
  std::array<Tensor, kMostLayers> final_states;
  GruInput own = input;
  for (Index layer = 0; layer < shape_.layers; ++layer) {
    if (layer > 0) own.sequence = dropout(own.sequence);
    own.has_tokens &= layer == 0;
    if (input.initial_state)
      own.initial_state = columns(input.initial_state, {layer * shape_.output(), shape_.output()});
    const GruOutput output = gru({shape_.input_of(layer), shape_.hidden, 1, shape_.bidirectional},
                                 first_weight_ + layer * shape_.directions() * kWeightsOfACell, own);
    own.sequence = output.sequence;
    final_states.at(layer) = output.final_state;
  }
  return {own.sequence,
          input.wants_final_state ? join_columns(std::span(final_states).first(shape_.layers)) : Tensor()};
}

Embedding ClassOutput::embedding(ParameterList& list, Index rows, const ModelSpec& spec, float bound) {
  return {list,
          {.name = kEmbeddingName,
           .shape = {rows, spec.embedding},
           .storage = spec.tied ? storage_of_classes(spec) : storage_of_inputs(spec),
           .bound = bound,
           .alias = spec.tied ? "output.weight" : ""}};
}

ClassOutput::ClassOutput(ParameterList& list, const Job& job, Index features, Index classes, float bound,
                         float bias_bound)
    : sampled_(job.model.samples > 0),
      smoothing_(job.train.smoothing),
      weight_(job.model.tied
                  ? list.find(kEmbeddingName)
                  : list.add({"output.weight", {classes, features}, storage_of_classes(job.model), bound})),
      bias_(list.add({"output.bias", {classes}, storage_of_classes(job.model), bias_bound})) {}

void ClassOutput::loss(Tensor features, Ids targets, const Candidates& candidates) const {
  Tape& tape = features.tape();
  if (!sampled_) {
    const Tensor weight = tape.parameter(weight_);
    return softmax_loss(features, weight, tape.parameter(bias_), targets, smoothing_);
  }
  const Tensor vectors = look_up(tape, weight_, candidates.index());
  const Tensor biases = look_up(tape, bias_, candidates.index());
  sampled_softmax_loss(features, vectors, add(biases, upload(tape, candidates.corrections(), 1)),
                       candidates.targets(), candidates.negatives());
}

void start_output_from_frequencies(ModelInfo& model_info, std::span<const Index> counts) {
  const auto total = static_cast<double>(std::accumulate(counts.begin(), counts.end(), std::ssize(counts)));
  std::vector<float>& logs = model_info.parameters[model_info.find("output.bias")].values;
  logs.reserve(counts.size());
  for (const Index count : counts)
    logs.push_back(static_cast<float>(std::log(static_cast<double>(count + 1) / total)));
}

}  // namespace congru
