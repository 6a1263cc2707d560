#include "runtime/reports/score_formatter.h"

#include <fmt/core.h>
#include <algorithm>
#include <nlohmann/json.hpp>

namespace congru {

ScoreFormatter::ScoreFormatter(const Job& job, const Lexicon& lexicon) : kind_(kind_of(job)) {
  for (Index id = 0; job.model.kind == ModelKind::kClassifier && id < lexicon.classes().size(); ++id)
    labels_.emplace_back(lexicon.classes().token(id));
}

std::vector<Figure> ScoreFormatter::figures(const Score& score) const {
  std::vector<Figure> all = kind_->figures(score);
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
  return fields.dump();
}

std::string ScoreFormatter::label_table(const Score& score) const {
  const std::vector<LabelFigures> by_label = kind_->figures_by_label(score);
  std::string text = by_label.empty() ? "" : "\n\nprecision  recall    texts  label";
  for (std::size_t id = 0; id < by_label.size(); ++id) {
    std::string label = labels_.at(id);
    std::ranges::replace(label, '\n', ' ');
    text += fmt::format("\n{:9.4f}  {:6.4f}  {:7}  {}", by_label[id].precision, by_label[id].recall,
                        by_label[id].texts, label);
  }
  return text;
}

}  // namespace congru
