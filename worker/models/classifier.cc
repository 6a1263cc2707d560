// An embedding, a GRU over the whole text, each feature's maximum over time, and a softmax over the labels.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "worker/layers/ragged_gru.h"
#include "worker/layers/usual_bound.h"
#include "worker/models/example_kind.h"
#include "worker/models/kinds.h"

namespace congru {
namespace {

// An evaluation's tallies. After the first two, each label has three.
enum Tally : Index { kTexts, kRight, kFirstLabel };
enum LabelTally : Index { kPredicted, kActual, kBoth, kLabelTallies };

Index place_of(Index label, LabelTally tally) { return kFirstLabel + label * kLabelTallies + tally; }

Index labels_in(const Score& score) { return (std::ssize(score.tallies) - kFirstLabel) / kLabelTallies; }

// The mean over the model's labels that occur or are predicted.
double macro_f1(const Score& score) {
  double sum = 0;
  double labels = 0;
  for (Index label = 0; label < labels_in(score); ++label) {
    const double involved = score.tally(place_of(label, kPredicted)) + score.tally(place_of(label, kActual));
    if (involved == 0) continue;
    sum += 2 * score.tally(place_of(label, kBoth)) / involved;
    ++labels;
  }
  return sum / std::max(1.0, labels);
}

GruShape gru_shape(const ModelSpec& spec) {
  return {spec.embedding, spec.hidden, spec.layers, spec.bidirectional};
}

class ClassifierLayers final : public Architecture {
 public:
  explicit ClassifierLayers(const Parts& parts)
      : Architecture(parts),
        shape_(gru_shape(parts.job.model)),
        labels_(parts.model_info.parameters[parts.model_info.find("output.bias")].rows()),
        gru_(device, parts.model_info, "gru", shape_, parts.job.model.dropout > 0) {}

  ConstMatrix forward(Parameters& parameters, const ExampleBatch& batch, const Pass& pass) override {
    const Ragged& texts = batch.inputs;
    const ConstMatrix states = gru_.forward(parameters, texts,
                                            {.values = ends.embed(parameters, batch.rows),
                                             .masks = pass.masks,
                                             .training = pass.training,
                                             .drops_output = false});
    pooling_ = {Pool::kMax, texts.lengths, states, pooled_.resize(texts.lanes(), states.cols)};
    device.pool(pooling_);
    masks_ = pass.masks;
    if (!masks_.active()) return pooled_.view();
    masks_.apply(device, shape_.layers, pooled_.view(), dropped_.resize(texts.lanes(), states.cols));
    return dropped_.view();
  }

  void backward(Parameters& parameters, const ExampleBatch& /*batch*/, Matrix feature_gradient) override {
    masks_.apply(device, shape_.layers, feature_gradient, feature_gradient);
    device.zero(gru_.output_gradient());
    device.pool_backward(pooling_, feature_gradient, gru_.output_gradient());
    gru_.backward(parameters, ends.input_gradient());
  }

  Stages score(Pulls& pulls, const ExampleBatch& batch, Score& score) override {
    const ConstMatrix features = forward(*pulls.parameters, batch, {});
    for (Stages sweep = ends.output().score(pulls, features, batch.targets.ids, {.count = 1});
         sweep.resume();)
      co_await kNextStage;
    score.tallies.resize(place_of(labels_, kPredicted));
    for (Index lane = 0; lane < features.rows; ++lane)
      tally(ends.output().token(lane), batch.examples[lane].target[0], score);
  }

  std::vector<Answer> answer(Pulls& pulls, const ExampleBatch& batch, const LineOptions& options) override {
    std::vector<Answer> answers =
        ranked_answers(pulls, forward(*pulls.parameters, batch, {}), {options.top.value_or(1)});
    for (Answer& one : answers) {
      for (const auto& [label, probability] : one.ranked) {
        append_cell(one.text, label);
        if (options.top) append_cell(one.text, fmt::format("{:.6f}", probability));
      }
    }
    return answers;
  }

 private:
  void tally(const TokenScore& text, TokenId label, Score& score) const {
    const Index predicted = text.ranked(0).id;
    ++score.tallies[kTexts];
    ++score.tallies[place_of(predicted, kPredicted)];
    if (label == kUnseen) return;
    score.loss += text.loss();
    ++score.tokens;
    ++score.tallies[place_of(label, kActual)];
    if (predicted != label) return score.mistakes.push_back(label * labels_ + predicted);
    ++score.tallies[kRight];
    ++score.tallies[place_of(label, kBoth)];
  }

  GruShape shape_;
  Index labels_;
  RaggedGru gru_;
  Masks masks_;
  Pooling pooling_;
  Dense pooled_{device};
  Dense dropped_{device};
};

class Classifier final : public ExampleKind {
 public:
  ModelInfo shapes(const Job& job, Sizes sizes) const override {
    const ModelSpec& spec = job.model;
    const Index features = gru_shape(spec).output();
    ModelInfo model_info = blank_model_info(spec);
    TokenEnds::declare_embedding(model_info, spec, sizes.inputs, usual_bound(spec.embedding));
    Recurrent::declare(model_info, "gru", gru_shape(spec), spec.dropout > 0);
    TokenEnds::declare_output(model_info, spec, {sizes.classes, features}, usual_bound(features),
                              usual_bound(features));
    model_info.workload.need({Operation::kPooling});
    model_info.workload.need({Operation::kRanking});
    return model_info;
  }

  std::vector<std::string_view> options() const override { return {"top"}; }

  std::vector<Figure> figures(const Score& score) const override {
    return {{"accuracy", score.tally(kRight) / score.tally(kTexts)}, {"macro_f1", macro_f1(score)}};
  }

  std::vector<Confusion> confusions(const Score& score) const override {
    const Index labels = labels_in(score);
    std::map<Index, Index> counts;
    for (const Index mistake : score.mistakes) ++counts[mistake];
    std::vector<Confusion> all;
    for (const auto& [mistake, texts] : counts) all.push_back({mistake / labels, mistake % labels, texts});
    std::ranges::stable_sort(all, std::greater{}, &Confusion::texts);
    return all;
  }

  std::vector<LabelFigures> figures_by_label(const Score& score) const override {
    std::vector<LabelFigures> labels;
    for (Index label = 0; label < labels_in(score); ++label) {
      const auto count = [&](LabelTally tally) { return score.tally(place_of(label, tally)); };
      labels.push_back({count(kBoth) / std::max(1.0, count(kPredicted)),
                        count(kBoth) / std::max(1.0, count(kActual)), static_cast<Index>(count(kActual))});
    }
    return labels;
  }

 private:
  std::unique_ptr<Architecture> architecture(const Parts& parts) const override {
    return std::make_unique<ClassifierLayers>(parts);
  }
};

}  // namespace

std::unique_ptr<Kind> classifier_kind(const Job& /*job*/) { return std::make_unique<Classifier>(); }

}  // namespace congru
