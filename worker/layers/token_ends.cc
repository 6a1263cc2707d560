#include "worker/layers/token_ends.h"

#include <cmath>
#include <numeric>

#include "ops/upload_ahead.h"

namespace congru {
namespace {

Storage storage_of_inputs(const ModelSpec& spec) { return spec.sparse ? Storage::kRows : Storage::kDense; }
// A full softmax touches every row.
Storage storage_of_classes(const ModelSpec& spec) {
  return spec.samples > 0 ? storage_of_inputs(spec) : Storage::kDense;
}

}  // namespace

void TokenEnds::declare_embedding(ModelInfo& model_info, const ModelSpec& spec, Index tokens, float bound) {
  Table::declare(model_info, {.name = "embedding.weight",
                              .shape = {tokens, spec.embedding},
                              .storage = spec.tied ? storage_of_classes(spec) : storage_of_inputs(spec),
                              .bound = bound,
                              .alias = spec.tied ? "output.weight" : ""});
}

void TokenEnds::declare_output(ModelInfo& model_info, const ModelSpec& spec, Shape shape, float bound,
                               float bias_bound) {
  const Storage storage = storage_of_classes(spec);
  if (!spec.tied) model_info.parameters.push_back({"output.weight", shape, storage, bound});
  model_info.parameters.push_back({"output.bias", {shape[0]}, storage, bias_bound});
  Workload& work = model_info.workload;
  work.classes = spec.samples > 0 ? spec.samples : shape[0];
  if (spec.samples == 0) return;
  work.need({Operation::kSampledSoftmax});
  const Index floats = shape[1] + 1;
  work.activation_floats += {3 * floats, 3 * spec.samples * floats};
  if (spec.sparse) work.row_floats += {floats, spec.samples * floats};
  work.host_bytes += 16 * shape[0];
}

void TokenEnds::start_from_frequencies(ModelInfo& model_info, std::span<const Index> counts) {
  const auto total = static_cast<double>(std::accumulate(counts.begin(), counts.end(), std::ssize(counts)));
  std::vector<float>& logs = model_info.parameters[model_info.find("output.bias")].values;
  logs.reserve(counts.size());
  for (const Index count : counts)
    logs.push_back(static_cast<float>(std::log(static_cast<double>(count + 1) / total)));
}

TokenEnds::TokenEnds(Device& device, const Job& job, const ModelInfo& model_info)
    : device_(device),
      embedding_(device, model_info, "embedding.weight"),
      untied_vectors_(job.model.tied ? std::nullopt
                                     : std::make_optional<Table>(device, model_info, "output.weight")),
      output_(device, model_info, untied_vectors_ ? *untied_vectors_ : embedding_, job.train.smoothing),
      first_of_output_(model_info.find(job.model.tied ? "output.bias" : "output.weight")) {}

void TokenEnds::request(const TokenRows& rows, std::vector<Lookup>& lookups) const {
  embedding_.request(rows.embedded, lookups);
  if (!rows.sampled) return;
  if (untied_vectors_) untied_vectors_->request(rows.candidates.index(), lookups);
  output_.request(rows.candidates, lookups);
}

void TokenEnds::upload_ahead(const TokenRows& rows, Ids targets) const {
  congru::upload_ahead(device_, rows.embedded);
  if (!rows.sampled) return congru::upload_ahead(device_, targets);
  congru::upload_ahead(device_, rows.candidates.index());
  device_.upload_ahead(std::as_bytes(rows.candidates.corrections()));
}

Matrix TokenEnds::embed(Parameters& parameters, const TokenRows& rows) {
  rows_ = &rows;
  embedded_ = embedding_.look_up(parameters, rows.embedded);
  return embedded_.row_range({0, rows.inputs});
}

void TokenEnds::train_output(Parameters& parameters, ConstMatrix features, Ids targets,
                             Matrix feature_gradient) {
  parameters.set_tokens(std::ssize(targets));
  const Candidates& candidates = rows_->candidates;
  if (!rows_->sampled) {
    output_.train(parameters, features, targets, feature_gradient);
    if (untied_vectors_) parameters.push(untied_vectors_->id());
  } else if (untied_vectors_) {
    const ConstMatrix vectors = untied_vectors_->look_up(parameters, candidates.index());
    output_.train(parameters, features, candidates, vectors, feature_gradient, untied_vectors_->gradient());
    untied_vectors_->push(parameters, candidates.index());
  } else {
    const Range drawn{rows_->inputs, embedded_.rows - rows_->inputs};
    output_.train(parameters, features, candidates, embedded_.row_range(drawn), feature_gradient,
                  embedding_.gradient().row_range(drawn));
  }
}

void TokenEnds::push(Parameters& parameters) {
  const bool holds_output_gradient = !untied_vectors_ && !rows_->sampled;
  embedding_.push(parameters, rows_->embedded, holds_output_gradient ? Write::kAdd : Write::kAssign);
}

}  // namespace congru
