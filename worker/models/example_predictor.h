#pragma once

#include "worker/models/example_kind.h"

namespace congru {

// Answers lines in batches of similar length. An empty line gets an empty answer.
class ExamplePredictor final : public LinePredictor {
 public:
  ExamplePredictor(std::unique_ptr<Architecture> layers, const Job& job, const Lexicon& lexicon,
                   Parameters& parameters)
      : form_(form_of(job.model.kind)),
        layers_(std::move(layers)),
        rules_(lexicon.input_rules(job)),
        lexicon_(lexicon),
        pulls_{&parameters} {
    layers_->set_lexicon(lexicon);
  }

  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) override;

 private:
  std::vector<TokenId> items_in(std::string_view line) const;
  std::vector<TokenId> tokens_in(std::string_view line, Index number, const LineOptions& options) const;

  ExampleForm form_;
  std::unique_ptr<Architecture> layers_;
  TextRules rules_;
  const Lexicon& lexicon_;
  Pulls pulls_;
  ExampleBatch batch_;
};

}  // namespace congru
