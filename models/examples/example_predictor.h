#pragma once

#include "models/examples/example_kind.h"

namespace congru {

// Answers lines in batches of similar length. An empty line gets an empty answer.
class ExamplePredictor final : public LinePredictor {
 public:
  ExamplePredictor(std::unique_ptr<ExampleNetwork> network, const Parts& parts, const Lexicon& lexicon,
                   Parameters& parameters)
      : form_(parts.job.data.form.examples),
        network_(std::move(network)),
        rules_(lexicon.input_rules(parts.job)),
        lexicon_(lexicon),
        evaluator_(parts, parameters) {
    // The caller owns it.
    network_->set_lexicon({std::shared_ptr<void>(), &lexicon});
  }

  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) override;

 private:
  std::vector<TokenId> items_in(std::string_view line) const;
  std::vector<TokenId> tokens_in(std::string_view line, Index number, const LineOptions& options) const;

  ExampleForm form_;
  std::unique_ptr<ExampleNetwork> network_;
  TextRules rules_;
  const Lexicon& lexicon_;
  LocalEvaluator evaluator_;
  ExampleBatch batch_;
};

}  // namespace congru
