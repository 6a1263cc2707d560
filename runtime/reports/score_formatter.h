#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/kind.h"

namespace congru {

// Puts a model's evaluations into words.
class ScoreFormatter {
 public:
  ScoreFormatter(const Job& job, const Lexicon& lexicon);

  // The loss, and the kind's scores.
  std::vector<Figure> figures(const Score& score) const;
  // "loss 4.5912, perplexity 98.61"
  std::string line(const Score& score) const;
  // The `eval` line of metrics.jsonl.
  std::string json(Index step, Split split, const Score& score) const;
  // Each line begins with a line break. Only a kind with figures by label has any.
  std::string label_table(const Score& score) const;
  std::vector<std::string> warnings(const Score& score) const { return kind_->warnings(score); }

 private:
  std::vector<Confusion> commonest_confusions(const Score& score) const;

  Job job_;
  std::unique_ptr<Kind> kind_;
  std::vector<std::string> labels_;
};

}  // namespace congru
