#pragma once

#include <string>
#include <vector>

#include "worker/kind.h"
#include "worker/layers/recurrent.h"
#include "worker/layers/token_ends.h"

namespace congru {

// Continues lines of text with a language model. Lines with different numbers get different random draws.
class Continuation final : public LinePredictor {
 public:
  Continuation(const Parts& parts, const Lexicon& lexicon, Parameters& parameters);

  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) override;

 private:
  Answer after(std::string_view line, Index number, const LineOptions& options);
  // Moves the state past `ids`, and leaves the next token's logits in `logits_`.
  void read(Ids ids, bool from_start);
  Index draw(const LineOptions& options, double fraction);
  double log_probability(Index id) const;

  TextRules rules_;
  const Lexicon& lexicon_;
  Pulls pulls_;
  TokenEnds ends_;
  Recurrent gru_;
  Dense state_;
  Dense next_state_;
  Dense device_logits_;
  TokenRows rows_;
  std::vector<float> logits_;
  std::vector<Index> choices_;
  std::vector<double> running_weights_;
};

}  // namespace congru
