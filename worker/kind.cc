#include "worker/kind.h"

#include <array>

#include "worker/models/kinds.h"

namespace congru {

Blueprint Kind::blank_blueprint(const ModelSpec& spec) {
  // Lists of ids count as 64 floats.
  Blueprint blueprint{
      .workload = {
          .uses = {{Operation::kGru}, {Operation::kSoftmax}, {Operation::kNorm}, {Operation::kUpdate}},
          .activation_floats = {64}}};
  if (spec.dropout > 0) blueprint.workload.need({Operation::kDropout});
  return blueprint;
}

Blueprint Kind::blueprint(const Job& job, const Corpus& corpus) const {
  Blueprint made = shapes(job, corpus.lexicon.sizes());
  made.valid_slices = corpus[Split::kValid].evaluation_slices;
  made.test_slices = corpus[Split::kTest].evaluation_slices;
  made.workload.scan_bytes = corpus.scan_bytes;
  fit(job, corpus, made);
  return made;
}

std::unique_ptr<Kind> kind_of(const Job& job) {
  constexpr std::array kMakers{language_kind, classifier_kind, recommender_kind, translator_kind};
  return kMakers.at(static_cast<std::size_t>(job.model.kind))();
}

}  // namespace congru
