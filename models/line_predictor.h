#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ops/matrix.h"

namespace congru {

// What is left out takes the kind's default.
struct LineOptions {
  std::optional<double> temperature;
  std::optional<Index> top;
  std::optional<Index> beam;
  std::optional<Index> length;
  Index seed = 1;
  Index first_line = 1;  // Its number, for errors and for random draws.
  std::string source = "input";
  bool exclude_seen = false;

  bool operator==(const LineOptions&) const = default;
};

struct Answer {
  std::string text;
  std::vector<std::pair<std::string, double>> ranked;  // Labels or items with their probabilities.
  Index tokens = 0;                                    // Of the line...
  Index unknown_tokens = 0;                            // ...and those that the model lacks.
  std::optional<double> log_probability;  // Of a text that the model wrote: the mean over its tokens.
  bool cut = false;                       // That text had not ended at the limit on its length.
  bool popular = false;        // No item of the session is known, so these are the most popular ones.
  std::optional<Range> place;  // Of a text that the model found in its input, in characters...
  double score = 0;            // ...and the probability that it gives to that place.
};

// Answers lines of UTF-8 with a model whose parameters are local. An answer depends on its line and on the
// options alone.
class LinePredictor {
 public:
  virtual ~LinePredictor() = default;

  virtual std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) = 0;
};

}  // namespace congru
