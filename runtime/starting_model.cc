#include "runtime/starting_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "data/pretrained.h"
#include "server/starting_weights.h"

namespace congru {
namespace {

// Nothing if the weights are not a run's model with its vocabulary beside it.
std::optional<Lexicon> lexicon_beside(const Path& weights, const Job& job) {
  const RunFiles folder(weights.parent_path());
  if (weights != folder.model() || !std::filesystem::exists(folder.vocabulary())) return std::nullopt;
  try {
    return Lexicon::load_vocabularies(folder.vocabulary(), job.data.form);
  } catch (const UsageError&) {
    throw UsageError(
        "{} is damaged or of another kind of model, so the rows of {} cannot be matched with this data's "
        "tokens; correct model.kind or, to take the rows in their order, copy the weights to another folder",
        folder.vocabulary().string(), weights.filename().string());
  }
}

Index kept_of(const Vocabulary& earlier, const Vocabulary& now) {
  return now.size() - std::ranges::count(earlier.find_all(now, kUnseen), kUnseen);
}

}  // namespace

StartingModel::StartingModel(const Job& job, const Corpus& corpus, const ModelInfo& model_info)
    : job_(job),
      corpus_(corpus),
      model_info_(model_info),
      kind_(kind_of(job)),
      source_(job.model.from.empty() ? Path(job.model.init) : RunFiles(job.model.from).model()) {
  if (source_.empty()) return;
  const Lexicon& now = corpus.lexicon;
  earlier_ = lexicon_beside(source_, job);
  if (earlier_ && earlier_->has_same_tokens(now)) earlier_.reset();
  if (!earlier_) {
    check_model_file(model_info, source_);
    return;
  }
  check_model_file(kind_->shapes(job, earlier_->sizes()), source_);
  if (kept_of(earlier_->inputs, now.inputs) <= kEndOfLine + 1) {
    throw UsageError(
        "{} was trained on none of this data's tokens; check data.tokens and data.lowercase, or start with "
        "--from, which takes them from that run",
        source_.string());
  }
}

std::vector<TokenId> StartingModel::earlier_rows(const ParameterSpec& spec) const {
  const Vocabulary* now = kind_->rows_of(spec.name, corpus_.lexicon);
  if (now == nullptr || !earlier_) return {};
  return kind_->rows_of(spec.name, *earlier_)->find_all(*now, kUnseen);
}

void StartingModel::write(const Path& token_folder, const Path& path) const {
  std::vector<NamedShape> tensors;
  for (const ParameterSpec& spec : model_info_.parameters) {
    if (spec.exported()) tensors.push_back({spec.name, spec.shape});
  }
  SafetensorsWriter out(path, tensors);
  std::optional<SafetensorsReader> source;
  if (!source_.empty()) source.emplace(source_);
  std::optional<MappedArray<float>> vectors;
  if (!corpus_.vector_places.empty()) vectors.emplace(vectors_file(token_folder));

  std::vector<float> block;
  for (ParameterId id = 0; id < std::ssize(model_info_.parameters); ++id) {
    const ParameterSpec& spec = model_info_.parameters[id];
    const Index cols = spec.cols();
    const std::vector<TokenId> moved = earlier_rows(spec);
    const auto fill_row = [&](Index row, std::span<float> values) {
      if (source && moved.at(row) != kUnseen) return source->read(spec.name, moved[row] * cols, values);
      const Index place = vectors && spec.name == kind_->input_table() ? corpus_.vector_places[row] : -1;
      if (place < 0) return draw_weights(spec, id, job_.train.seed, row * cols, values);
      std::ranges::copy(vectors->values().subspan(place * cols, cols), values.begin());
    };
    const Index rows_each = divide_up(Layout::kDensePieceFloats, cols);
    for (Index first = 0; spec.exported() && first < spec.rows(); first += rows_each) {
      const Range rows = chunk(spec.rows(), first, rows_each);
      block.resize(rows.count * cols);
      const bool in_place = source && moved.empty();
      if (in_place) source->read(spec.name, first * cols, block);
      for (Index row = 0; !in_place && row < rows.count; ++row)
        fill_row(first + row, std::span(block).subspan(row * cols, cols));
      out.write(block);
    }
  }
  out.finish();
}

std::string StartingModel::summary() const {
  if (source_.empty()) return "";
  std::string text = "starts from " + source_.string();
  if (!earlier_) return text;
  const Lexicon& now = corpus_.lexicon;
  const auto add = [&](const Vocabulary& earlier, const Vocabulary& own, std::string_view noun) {
    const Index kept = kept_of(earlier, own);
    text += fmt::format("; {} kept, {} new", counted(kept, noun), with_separators(own.size() - kept));
  };
  add(earlier_->inputs, now.inputs, job_.data.form.input_noun());
  if (now.own_classes) add(earlier_->classes(), now.classes(), now.of_pairs ? "target token" : "label");
  return text;
}

}  // namespace congru
