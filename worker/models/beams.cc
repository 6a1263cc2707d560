#include "worker/models/beams.h"

#include <algorithm>
#include <utility>

namespace congru {

Beams::Beams(Ids source_lengths, Index width) {
  for (Index lane = 0; lane < std::ssize(source_lengths); ++lane) {
    sentences_.push_back({2 * source_lengths[lane] + 10, width});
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
  for (const Candidate& candidate : candidates) {
    if (candidate.token == kEndOfLine) {
      --sentence.room;
      const float mean = candidate.total / static_cast<float>(steps_);
      if (sentence.best_mean && mean <= *sentence.best_mean) continue;
      sentence.best = before[candidate.parent].node;
      sentence.best_mean = mean;
      continue;
    }
    nodes_.push_back({before[candidate.parent].node, static_cast<TokenId>(candidate.token)});
    const Index node = std::ssize(nodes_) - 1;
    // Until one finishes, the likeliest stands in.
    if (!sentence.best_mean && &candidate == candidates.data()) sentence.best = node;
    if (steps_ == sentence.most_steps) continue;
    live_.push_back({node, candidate.total});
    tokens_.push_back(candidate.token);
    parents_.push_back(candidate.parent);
    rows_.push_back(sentence.live++ * std::ssize(sentences_) + lane);
  }
  slots_ = std::max(slots_, sentence.live);
}

std::vector<TokenId> Beams::translation(Index sentence) const {
  std::vector<TokenId> ids;
  for (Index node = sentences_[sentence].best; node != kRoot; node = nodes_[node].before)
    ids.push_back(nodes_[node].token);
  std::ranges::reverse(ids);
  return ids;
}

}  // namespace congru
