// A classifier's keys, columns and figures.

#include <algorithm>
#include <map>

#include "data/tables/column_choice.h"
#include "models/classifier/choices.h"
#include "models/classifier/network.h"
#include "models/classifier/scores.h"

namespace congru::classifier {
namespace {

KindRules kind_rules() {
  const ColumnRole label{.key = "label",
                         .usual_names = {"label", "labels"},
                         .other_names = {"class", "category", "target", "sentiment", "intent", "topic", "tag",
                                         "labelname", "classname", "y"},
                         .recurs = true};
  return {.name = "classifier",
          .data = {.examples = ExampleForm::kLabelledText, .unit = "text", .columns = {text_column(), label}},
          .chosen_keys = usual_keys_and({"data.tokens", "data.lowercase", "data.normalize", "data.min_count",
                                         "data.replay", "model.bidirectional", "model.bag", "train.smoothing",
                                         "train.weight_decay", "train.keep"}),
          .own_keys = {{"model.bag", 0, 0}},
          .fixed_keys = {{"model.tied", "false", "whose labels are not tokens"}}};
}

class ClassifierKind final : public ExampleKind {
 public:
  ClassifierKind() : ExampleKind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }
  std::vector<std::string_view> options() const override { return {"top"}; }

  const Vocabulary* rows_of(std::string_view parameter, const Lexicon& lexicon) const override {
    return parameter == "bag.weight" ? &lexicon.inputs : Kind::rows_of(parameter, lexicon);
  }

  std::vector<Figure> figures(const Job& /*job*/, const Score& score) const override {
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
  std::unique_ptr<ExampleNetwork> network(ParameterList& list, const Job& job, Sizes sizes) const override {
    return make_network(list, job, sizes);
  }
};

}  // namespace

std::unique_ptr<Kind> make_kind() { return std::make_unique<ClassifierKind>(); }

}  // namespace congru::classifier
