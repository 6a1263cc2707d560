#include "runtime/prediction/neighbours.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/line_reader.h"

namespace congru {
namespace {

float dot(const float* a, const float* b, Index size) { return std::transform_reduce(a, a + size, b, 0.0F); }

}  // namespace

Neighbours::Neighbours(TrainedModel& model)
    : job_(model.job()),
      lexicon_(model.lexicon()),
      table_(model.parameters().dense(model.model_info().find(model.kind().input_table()))) {
  for (Index row = 0; row < table_.rows; ++row)
    norms_.push_back(std::sqrt(dot(table_.row(row), table_.row(row), table_.cols)));
}

std::vector<TokenId> Neighbours::known_tokens_of(std::string_view word) const {
  std::vector<TokenId> ids;
  const auto add = [&](std::string_view token) {
    if (const TokenId id = lexicon_.inputs.find(token); id != kEndOfLine && !lexicon_.is_unknown_input(id))
      ids.push_back(id);
  };
  job_.data.form.is(ExampleForm::kSession)
      ? add(stripped(word))
      : Splitter(lexicon_.input_rules(job_), "the input").split(stripped(word), 1, add);
  return ids;
}

std::vector<std::pair<std::string_view, float>> Neighbours::of(std::string_view word, Index top) const {
  const std::vector<TokenId> own = known_tokens_of(word);
  if (own.empty()) return {};
  std::vector<float> vector(table_.cols);
  std::vector<bool> is_own(table_.rows);
  for (const TokenId id : own) {
    std::transform(vector.begin(), vector.end(), table_.row(id), vector.begin(), std::plus{});
    is_own[id] = true;
  }
  const float norm = std::sqrt(dot(vector.data(), vector.data(), table_.cols));
  std::vector<std::pair<std::string_view, float>> all;
  for (TokenId id = kEndOfLine + 1; id < table_.rows; ++id) {
    if (is_own[id] || lexicon_.is_unknown_input(id)) continue;
    const float lengths = norm * norms_[id];
    all.emplace_back(lexicon_.inputs.token(id),
                     lengths > 0 ? dot(vector.data(), table_.row(id), table_.cols) / lengths : 0);
  }
  const auto end = all.begin() + std::min(top, std::ssize(all));
  std::ranges::partial_sort(all, end, {}, [](const auto& one) { return std::pair(-one.second, one.first); });
  all.erase(end, all.end());
  return all;
}

}  // namespace congru
