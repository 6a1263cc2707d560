#include "models/decoding/beams.h"

#include <algorithm>
#include <utility>

namespace congru {

Beams::Beams(Ids limits, Index width) {
  for (Index lane = 0; lane < std::ssize(limits); ++lane) {
    sentences_.push_back({limits[lane], width});
    live_.push_back({kRoot, 0});
    tokens_.push_back(kEndOfLine);
    parents_.push_back(lane);
    rows_.push_back(lane);
  }
}

void Beams::grow(const std::function<TokenScore(Index hypothesis)>& next) {
  const std::vector<Hypothesis> before = std::exchange(live_, {});
  for (auto* list : {&tokens_, &parents_, &rows_}) list->clear();
  slots_ = 0;
  ++steps_;
  std::vector<Candidate> candidates;
  Index parent = 0;
  for (Index lane = 0; lane < std::ssize(sentences_); ++lane) {
    candidates.clear();
    for (const Index end = parent + sentences_[lane].live; parent < end; ++parent) {
      const TokenScore score = next(parent);
      for (Index rank = 0, ranks = score.ranks(); rank < ranks; ++rank) {
        const Ranked token = score.ranked(rank);
        candidates.push_back({before[parent].total + score.log_probability(token.logit), parent, token.id});
      }
    }
    keep_best(lane, candidates, before);
  }
}

void Beams::keep_best(Index lane, std::vector<Candidate>& candidates, const std::vector<Hypothesis>& before) {
  Sentence& sentence = sentences_[lane];
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::total);
  candidates.resize(std::min(std::ssize(candidates), sentence.room));
  sentence.live = 0;
  // The step after the limit only shows which hypotheses end there.
  const bool past_limit = steps_ > sentence.limit;
  for (const Candidate& candidate : candidates) {
    const Hypothesis so_far{before[candidate.parent].node, candidate.total};
    const bool ends = candidate.token == kEndOfLine;
    if (ends || past_limit) {
      --sentence.room;
      const float mean = candidate.total / static_cast<float>(steps_);
      if (sentence.best && (ends ? mean <= sentence.best_mean : candidate.total <= sentence.best->total))
        continue;
      sentence.best = so_far;
      sentence.best_mean = mean;
      sentence.cut = !ends;
      continue;
    }
    nodes_.push_back({so_far.node, static_cast<TokenId>(candidate.token)});
    live_.push_back({std::ssize(nodes_) - 1, candidate.total});
    tokens_.push_back(candidate.token);
    parents_.push_back(candidate.parent);
    rows_.push_back(sentence.live++ * std::ssize(sentences_) + lane);
  }
  slots_ = std::max(slots_, sentence.live);
}

Beams::Result Beams::translation(Index sentence) const {
  const Sentence& own = sentences_[sentence];
  Result result{.log_probability = own.best_mean, .cut = own.cut};
  for (Index node = own.best ? own.best->node : kRoot; node != kRoot; node = nodes_[node].before)
    result.ids.push_back(nodes_[node].token);
  std::ranges::reverse(result.ids);
  return result;
}

}  // namespace congru
