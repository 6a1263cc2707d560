#include "worker/kind.h"

#include <array>

#include "worker/models/kinds.h"

namespace congru {

ModelInfo Kind::blank_model_info(const ModelSpec& spec) {
  // Lists of ids count as 64 floats.
  ModelInfo model_info{
      .workload = {
          .uses = {{Operation::kGru}, {Operation::kSoftmax}, {Operation::kNorm}, {Operation::kUpdate}},
          .activation_floats = {64}}};
  if (spec.dropout > 0) model_info.workload.need({Operation::kDropout});
  return model_info;
}

const Vocabulary* Kind::rows_of(std::string_view parameter, const Lexicon& lexicon) const {
  if (parameter == input_table()) return &lexicon.inputs;
  return parameter == "embedding.weight" || parameter.starts_with("output.") ? &lexicon.classes() : nullptr;
}

ModelInfo Kind::model_info(const Job& job, const Corpus& corpus) const {
  ModelInfo made = shapes(job, corpus.lexicon.sizes());
  made.valid_slices = corpus[Split::kValid].evaluation_slices;
  made.test_slices = corpus[Split::kTest].evaluation_slices;
  made.workload.scan_bytes = corpus.scan_bytes;
  fit(job, corpus, made);
  made.freeze(job.model.frozen);
  return made;
}

std::unique_ptr<Kind> kind_of(const Job& job) {
  constexpr std::array kMakers{language_kind, classifier_kind, recommender_kind, translator_kind};
  return kMakers.at(static_cast<std::size_t>(job.model.kind))(job);
}

}  // namespace congru
