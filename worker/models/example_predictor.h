#pragma once

#include "worker/models/example_kind.h"

namespace congru {

// Answers lines in batches of similar length. An empty line gets an empty answer.
class ExamplePredictor final : public LinePredictor {
 public:
  ExamplePredictor(ExampleForm form, std::unique_ptr<Architecture> layers, DataSpec data,
                   const Lexicon& lexicon, Parameters& parameters)
      : form_(form),
        layers_(std::move(layers)),
        data_(std::move(data)),
        lexicon_(lexicon),
        pulls_{&parameters} {}

  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) override;

 private:
  std::vector<TokenId> items_in(std::string_view line) const;
  std::vector<TokenId> tokens_in(std::string_view line, Index number, const LineOptions& options) const;

  ExampleForm form_;
  std::unique_ptr<Architecture> layers_;
  DataSpec data_;
  const Lexicon& lexicon_;
  Pulls pulls_;
  ExampleBatch batch_;
};

}  // namespace congru
