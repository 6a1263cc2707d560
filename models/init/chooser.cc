#include "models/init/chooser.h"

#include <algorithm>

#include "models/kind.h"

namespace congru {

std::vector<std::string_view> usual_keys_and(std::initializer_list<std::string_view> others) {
  std::vector<std::string_view> keys{"data.holdout", "model.embedding", "model.hidden",     "model.dropout",
                                     "train.batch",  "train.length",    "train.epochs",     "train.rate",
                                     "train.decay",  "train.clip",      "train.decay_after"};
  keys.insert(keys.end(), others);
  return keys;
}

Settings before_choices(Settings given) {
  Settings stand_ins;
  for (const char* assignment : {"train.batch=1048576", "data.holdout=0.5"})
    stand_ins.add_override(assignment, kSuggested);
  given.add_below(stand_ins);
  return given;
}

Job Chooser::job() const {
  Job job = resolve_job(before_choices(suggestion_.settings));
  if (!suggestion_.settings.has("data.holdout")) job.data.holdout = 0;
  job.data.progress = progress_;
  return job;
}

void Chooser::schedule(const Job& given, Index enough_epochs, double rate) const {
  const Index epochs = is_open("train.epochs") ? enough_epochs : given.train.epochs;
  (*this)("train.epochs", epochs);
  // A full rate would undo much of what an earlier model has learnt.
  if (given.train.optimizer.kind == OptimizerKind::kAdam)
    (*this)("train.rate", given.model.from.empty() ? rate : rate / 2);
  if (epochs <= 2 || given.train.steps || !is_open("train.decay") || !is_open("train.decay_after")) return;
  (*this)("train.decay", 0.5, "halve the rate in each of the last epochs");
  (*this)("train.decay_after", -std::min<Index>(3, epochs / 2), "counted from the end");
}

void Chooser::widths(const Job& given, Index hidden, bool tied) const {
  if (!is_open("model.hidden")) {
    hidden = given.model.hidden;
  } else if (tied && !is_open("model.embedding")) {
    hidden = given.model.embedding;
  }
  (*this)("model.hidden", hidden);
  if (tied) (*this)("model.embedding", hidden);
}

void Chooser::optional_layer(const Job& given, const std::string& key, const std::string& tensor, Index width,
                             std::string_view reason) const {
  if (given.model.init.empty()) return (*this)(key, width, width > 0 ? reason : "");
  const SafetensorsReader weights(given.model.init);
  const auto found = weights.tensors().find(tensor);
  (*this)(key,
          found == weights.tensors().end() || found->second.shape.empty() ? 0 : found->second.shape.back(),
          "as model.init has it");
}

Index Chooser::batch(const Job& given, Index wanted) const {
  if (!is_open("train.batch")) return given.train.batch;
  (*this)("train.batch", is_open("train.slices") ? wanted : std::max(wanted, given.train.slices));
  return job().train.batch;
}

void Chooser::vocabulary_with_vectors(const Job& given, Index own_words, Index other_words) const {
  if (!given.model.vectors.empty() && given.model.from.empty())
    (*this)("data.max_vocabulary", round_up(own_words + other_words, 1000),
            "the data's words, and the first others of the vectors");
}

void Chooser::choose(const std::string& key, const std::string& value, std::string_view reason) const {
  if (!is_open(key)) return;
  // The user may have set one entry of the key, such as data.tokens.target.
  Settings choice;
  choice.add_override(fmt::format("{}={}", key, value), kSuggested);
  for (const Setting& own : overrides_.all()) {
    if (own.key.starts_with(key + ".")) choice.add(own);
  }
  suggestion_.settings.add(choice);
  suggestion_.reasons[key] = reason;
}

}  // namespace congru
