#include "worker/replicas/replicas.h"

#include <algorithm>

namespace congru {

Replicas::Replicas(const std::vector<Member>& members, const ModelInfo& model_info, ReplicaThreads& threads)
    : threads_(threads),
      members_(members),
      board_(members.size(), {std::vector<const RowSparse*>(model_info.parameters.size())}),
      scores_(members.size()) {
  const bool mirrored = members.back().parameters == nullptr;
  for (const auto& [link, model, parameters] : members) {
    if (mirrored) mirror_list_.push_back(&mirrors_.emplace_back(parameters, model_info, *link));
    reduced_.emplace_back(mirrored ? mirrors_.back() : *parameters, model_info, *link, board_, mirrored);
  }
}

void Replicas::pull_from_servers() {
  if (!mirrors_.empty()) mirrors_.front().pull_for(mirror_list_);
}

void Replicas::begin(Parameters& /*first*/, const Slice& slice, const Slice& likely_next) {
  std::ranges::fill(scores_, std::nullopt);
  threads_.run([&](Index rank) { members_[rank].model->begin(reduced_[rank], slice, likely_next); });
  pull_from_servers();
}

std::optional<Score> Replicas::advance(Parameters& /*first*/) {
  threads_.run([this](Index rank) {
    try {
      if (!mirrors_.empty()) mirrors_[rank].distribute();
      // Beam searches end after different numbers of stages.
      if (!scores_[rank]) scores_[rank] = members_[rank].model->advance(reduced_[rank]);
      if (scores_[rank] && !mirrors_.empty()) mirrors_[rank].rest();
    } catch (...) {
      members_[rank].link->abort();
      throw;
    }
  });
  if (!std::ranges::all_of(scores_, &std::optional<Score>::has_value)) {
    pull_from_servers();
    return std::nullopt;
  }
  Score total;
  for (const std::optional<Score>& score : scores_) total += score.value();
  return total;
}

}  // namespace congru
