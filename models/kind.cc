#include "models/kind.h"

#include "base/error.h"
#include "models/layers/layers.h"

namespace congru {

const Vocabulary* Kind::rows_of(std::string_view parameter, const Lexicon& lexicon) const {
  if (parameter == input_table()) return &lexicon.inputs;
  return parameter == "embedding.weight" || parameter.starts_with("output.") ? &lexicon.classes() : nullptr;
}

ModelInfo Kind::shapes(const Job& job, Sizes sizes) const {
  ModelInfo made;
  ParameterList list(made);
  measure_training(made, make_layers(list, job, sizes), job.model.dropout, job.train.length);
  return made;
}

ModelInfo Kind::model_info(const Job& job, const Corpus& corpus) const {
  ModelInfo made{.valid_slices = corpus[Split::kValid].evaluation_slices,
                 .test_slices = corpus[Split::kTest].evaluation_slices,
                 .workload = {.scan_bytes = corpus.scan_bytes}};
  ParameterList list(made);
  const RecordSample sample = make_layers(list, job, corpus.lexicon.sizes());
  fit(job, corpus, sample, made);
  made.freeze(job.model.frozen);
  if (job.model.storage == TableStorage::kBf16) made.keep_tables_in_bf16();
  measure_training(made, sample, job.model.dropout, made.workload.longest.value_or(job.train.length));
  return made;
}

void Kind::fit(const Job& job, const Corpus& corpus, const RecordSample& sample,
               ModelInfo& model_info) const {
  const Corpus::Part& train = corpus[Split::kTrain];
  model_info.steps_per_epoch = divide_up(train.size + train.windows, job.train.batch);
  Workload& work = model_info.workload;
  work.longest = train.longest;
  // The shuffle's pool, and the mapped ids, as far as the kernel is likely to keep them.
  work.host_bytes += 3200 * job.train.batch + std::min<Index>(train.size * (16 + 4 * train.longest), 1 << 26);
  for (const Corpus::Part& part : {corpus[Split::kValid], corpus[Split::kTest]}) {
    work.evaluation_floats = std::max(
        work.evaluation_floats, evaluation_floats(model_info, sample, part.evaluation_tokens, part.longest));
    work.host_bytes += 48 * part.size;
  }
}

std::vector<KindRules> rules_of_all_kinds() {
  std::vector<KindRules> rules;
  for (const std::unique_ptr<Kind>& kind : all_kinds()) rules.push_back(kind->rules());
  return rules;
}

std::unique_ptr<Kind> kind_named(std::string_view name) {
  for (std::unique_ptr<Kind>& kind : all_kinds()) {
    if (name.empty() || kind->rules().name == name) return std::move(kind);
  }
  throw Error("this program has no model of the kind \"{}\"; use the same build on every host", name);
}

std::string kind_names(std::size_t first) {
  const std::vector<KindRules> kinds = rules_of_all_kinds();
  std::string names;
  for (std::size_t at = first; at < kinds.size(); ++at)
    (names += at == first ? "" : at + 1 < kinds.size() ? ", " : " or ") += kinds[at].name;
  return names;
}

}  // namespace congru
