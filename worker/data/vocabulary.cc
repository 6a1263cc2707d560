#include "worker/data/vocabulary.h"

#include <algorithm>
#include <limits>

#include "ops/error.h"

namespace congru {
namespace {

constexpr TokenId kFree = std::numeric_limits<TokenId>::max();
constexpr Index kMostTokens = std::numeric_limits<std::int32_t>::max();

}  // namespace

Vocabulary::Vocabulary(Bare /*tag*/) : slots_(1024, kFree) {}

Vocabulary::Vocabulary() : Vocabulary(Bare{}) {
  find_or_add("<unk>");
  find_or_add("<eos>");
}

std::size_t Vocabulary::slot_of(std::string_view text) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>{}(text)&mask;
  while (slots_[slot] != kFree && token(slots_[slot]) != text) slot = (slot + 1) & mask;
  return slot;
}

TokenId Vocabulary::find(std::string_view text, TokenId otherwise) const {
  const TokenId id = slots_[slot_of(text)];
  return id == kFree ? otherwise : id;
}

TokenId Vocabulary::find_or_add(std::string_view text) {
  TokenId& slot = slots_[slot_of(text)];
  if (slot != kFree) return slot;
  if (size() == kMostTokens) throw UsageError("the text has more than {} different tokens", kMostTokens);
  const auto added = static_cast<TokenId>(size());
  slot = added;
  starts_.push_back((bytes_ += text).size());
  if (2 * size() > std::ssize(slots_)) {
    slots_.assign(2 * slots_.size(), kFree);
    for (TokenId id = 0; id <= added; ++id) slots_[slot_of(token(id))] = id;
  }
  return added;
}

void Vocabulary::add_by_count(const Vocabulary& seen, std::span<const Index> counts, Index fewest,
                              std::optional<Index> most) {
  std::vector<TokenId> kept;
  for (TokenId id = 0; id < seen.size(); ++id) {
    if (counts[id] >= fewest) kept.push_back(id);
  }
  std::sort(kept.begin(), kept.end(), [&](TokenId a, TokenId b) {
    return counts[a] != counts[b] ? counts[a] > counts[b] : seen.token(a) < seen.token(b);
  });
  for (const TokenId id : kept) {
    if (size() == most) break;
    find_or_add(seen.token(id));
  }
}

Vocabulary Vocabulary::ranked(const Vocabulary& seen, std::span<const Index> counts, const DataSpec& data) {
  Vocabulary vocabulary;
  vocabulary.add_by_count(seen, counts, data.min_count, data.max_vocabulary);
  return vocabulary;
}

Vocabulary Vocabulary::ranked_labels(const Vocabulary& seen, std::span<const Index> counts) {
  Vocabulary labels = bare();
  labels.add_by_count(seen, counts, 1, std::nullopt);
  return labels;
}

}  // namespace congru
