#pragma once

#include <functional>
#include <vector>

#include "data/text/vocabulary.h"
#include "ops/softmax.h"

namespace congru {

// The host's half of a beam search over several sentences at once. A finished hypothesis narrows its
// sentence's beam, and the one with the best log-probability a token wins.
class Beams {
 public:
  struct Result {
    std::vector<TokenId> ids;   // Without <eos>.
    float log_probability = 0;  // The mean over its tokens.
    bool cut = false;           // It had not ended at its limit.
  };

  // `limits` has the most tokens of each sentence's translation. One that reaches its limit wins over a
  // finished one only if, for all its length, it is the likelier of the two.
  Beams(Ids limits, Index width);

  // The live hypotheses, sentence after sentence. Each has a last token...
  Ids tokens() const { return tokens_; }
  // ...the one that it grew from, or at first its sentence...
  Ids parents() const { return parents_; }
  // ...and a row in a time-major sequence of `slots` steps, whose lanes are the sentences.
  Ids rows() const { return rows_; }
  Index slots() const { return slots_; }
  bool done() const { return tokens_.empty(); }

  // `next` ranks, for each live hypothesis, as many tokens as the beam is wide.
  void grow(const std::function<TokenScore(Index hypothesis)>& next);
  // Once done.
  Result translation(Index sentence) const;

 private:
  static constexpr Index kRoot = -1;
  struct Node {
    Index before;
    TokenId token;
  };
  struct Hypothesis {
    Index node;
    float total;  // Its log-probability.
  };
  struct Sentence {
    Index limit;
    Index room;  // The beam's width, less the finished hypotheses.
    Index live = 1;
    std::optional<Hypothesis> best;
    float best_mean = 0;
    bool cut = false;
  };
  struct Candidate {
    float total;
    Index parent;
    Index token;
  };

  void keep_best(Index lane, std::vector<Candidate>& candidates, const std::vector<Hypothesis>& before);

  std::vector<Sentence> sentences_;
  std::vector<Node> nodes_;
  std::vector<Hypothesis> live_;
  std::vector<Index> tokens_;
  std::vector<Index> parents_;
  std::vector<Index> rows_;
  Index slots_ = 1;
  Index steps_ = 0;
};

}  // namespace congru
