#include "runtime/reports/score_formatter.h"

#include <fmt/format.h>
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/wording.h"

namespace congru {

ScoreFormatter::ScoreFormatter(const Job& job, const Lexicon& lexicon) : job_(job), kind_(kind_of(job)) {
  for (Index id = 0; job.data.form.is(ExampleForm::kLabelledText) && id < lexicon.classes().size(); ++id)
    labels_.emplace_back(lexicon.classes().token(id));
}

std::vector<Figure> ScoreFormatter::figures(const Score& score) const {
  std::vector<Figure> all = kind_->figures(job_, score);
  all.insert(all.begin(), {"loss", score.mean()});
  return all;
}

std::string ScoreFormatter::line(const Score& score) const {
  std::string text;
  for (const Figure& figure : figures(score))
    text += fmt::format("{}{} {:.{}f}", text.empty() ? "" : ", ", figure.key, figure.value, figure.decimals);
  return text;
}

std::string ScoreFormatter::json(Index step, Split split, const Score& score) const {
  nlohmann::ordered_json fields{{"event", "eval"}, {"step", step}, {"split", name_of(split)}};
  for (const Figure& figure : figures(score)) fields[figure.key] = figure.value;
  fields["tokens"] = score.tokens;
  const std::vector<LabelFigures> by_label = kind_->figures_by_label(score);
  for (std::size_t id = 0; id < by_label.size(); ++id) {
    fields["labels"].push_back({{"label", labels_.at(id)},
                                {"precision", by_label[id].precision},
                                {"recall", by_label[id].recall},
                                {"texts", by_label[id].texts}});
  }
  if (!by_label.empty()) fields["confusions"] = nlohmann::ordered_json::array();
  for (const Confusion& confusion : commonest_confusions(score)) {
    fields["confusions"].push_back({{"label", labels_.at(confusion.label)},
                                    {"predicted", labels_.at(confusion.predicted)},
                                    {"texts", confusion.texts}});
  }
  return fields.dump();
}

std::vector<Confusion> ScoreFormatter::commonest_confusions(const Score& score) const {
  constexpr std::size_t kMostShown = 10;
  std::vector<Confusion> all = kind_->confusions(score);
  all.resize(std::min(all.size(), kMostShown));
  return all;
}

std::string ScoreFormatter::label_table(const Score& score) const {
  const std::vector<LabelFigures> by_label = kind_->figures_by_label(score);
  const auto on_one_line = [&](std::size_t id) { return replaced(labels_.at(id), '\n', " "); };
  std::string text = by_label.empty() ? "" : "\n\nprecision  recall    texts  label";
  for (std::size_t id = 0; id < by_label.size(); ++id) {
    text += fmt::format("\n{:9.4f}  {:6.4f}  {:7}  {}", by_label[id].precision, by_label[id].recall,
                        by_label[id].texts, on_one_line(id));
  }
  const std::vector<Confusion> confusions = commonest_confusions(score);
  if (!confusions.empty()) text += "\n\n  texts  commonest confusions, as label -> prediction";
  for (const Confusion& confusion : confusions)
    text += fmt::format("\n{:7}  {} -> {}", confusion.texts, on_one_line(confusion.label),
                        on_one_line(confusion.predicted));
  return text;
}

}  // namespace congru
