#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/tokenizer.h"
#include "worker/models/language.h"

namespace congru {

struct Sampling {
  double temperature = 1;    // 0 always takes the likeliest token.
  std::optional<Index> top;  // Draw among this many of the likeliest only.
  Index length = 0;          // The most tokens to add.
  Index seed = 1;
};

// Continues lines of text with a language model whose parameters are local.
class Continuation {
 public:
  Continuation(Device& device, const Job& job, const Blueprint& blueprint, const Vocabulary& vocabulary,
               Parameters& parameters);

  // What follows `line` up to its end. It depends on the arguments alone; lines with different numbers get
  // different random draws.
  std::string after(std::string_view line, Index line_number, const Sampling& sampling);

 private:
  // Moves the state past `ids`, and leaves the next token's logits in `logits_`.
  void read(Ids ids, bool from_start);
  Index draw(const Sampling& sampling, double fraction);

  DataSpec data_;
  const Vocabulary& vocabulary_;
  Parameters& parameters_;
  LanguageLayers layers_;
  Dense state_;
  Dense next_state_;
  Dense device_logits_;
  RowIndex index_;
  std::vector<Lookup> lookups_;
  std::vector<float> logits_;
  std::vector<Index> choices_;
  std::vector<double> running_weights_;
};

}  // namespace congru
