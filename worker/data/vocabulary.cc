#include "worker/data/vocabulary.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "ops/error.h"

namespace congru {
namespace {

constexpr TokenId kFree = std::numeric_limits<TokenId>::max();
constexpr Index kMostTokens = std::numeric_limits<std::int32_t>::max();

}  // namespace

Vocabulary::Vocabulary() : slots_(1024, kFree) {
  find_or_add("<unk>");
  find_or_add("<eos>");
}

std::size_t Vocabulary::slot_of(std::string_view text) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>{}(text)&mask;
  while (slots_[slot] != kFree && token(slots_[slot]) != text) slot = (slot + 1) & mask;
  return slot;
}

TokenId Vocabulary::find(std::string_view text) const {
  const TokenId id = slots_[slot_of(text)];
  return id == kFree ? kUnknown : id;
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

Vocabulary Vocabulary::ranked(const Vocabulary& seen, std::span<const Index> counts, const DataSpec& data) {
  std::vector<TokenId> kept;
  for (TokenId id = kEndOfLine + 1; id < seen.size(); ++id) {
    if (counts[id] >= data.min_count) kept.push_back(id);
  }
  std::sort(kept.begin(), kept.end(), [&](TokenId a, TokenId b) {
    return counts[a] != counts[b] ? counts[a] > counts[b] : seen.token(a) < seen.token(b);
  });
  Vocabulary vocabulary;
  for (const TokenId id : kept) {
    if (vocabulary.size() == data.max_vocabulary) break;
    vocabulary.find_or_add(seen.token(id));
  }
  return vocabulary;
}

Vocabulary Vocabulary::load(const Path& path) {
  const auto damaged = [&] {
    return UsageError("{} is damaged; run the `congru train` command of this folder again to rewrite it",
                      path.string());
  };
  Vocabulary vocabulary;
  try {
    const auto document = nlohmann::json::parse(read_file(path));
    Index id = 0;
    for (const auto& text : document.at("tokens")) {
      if (vocabulary.find_or_add(text.get_ref<const std::string&>()) != id++) throw damaged();
    }
  } catch (const nlohmann::json::exception&) {
    throw damaged();
  }
  return vocabulary;
}

std::string Vocabulary::to_json() const {
  // Token by token: a whole JSON document of millions would take ten times their memory.
  std::string text = "{\"tokens\": [";
  for (Index id = 0; id < size(); ++id) {
    text += id == 0 ? "\n" : ",\n";
    text += nlohmann::json(token(id)).dump();
  }
  return text + "\n]}\n";
}

}  // namespace congru
