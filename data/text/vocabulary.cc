#include "data/text/vocabulary.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace congru {
namespace {

constexpr Index kMostTokens = std::numeric_limits<std::int32_t>::max();
constexpr std::size_t kLongestInKey = 7;
constexpr Index kTokensAhead = 16;

// They compare as the texts' beginnings do.
std::uint64_t first_bytes(std::string_view text, std::size_t count) {
  std::uint64_t bytes = 0;
  for (std::size_t at = 0; at < std::min(count, text.size()); ++at)
    bytes |= std::uint64_t{static_cast<unsigned char>(text[at])} << (56 - 8 * at);
  return bytes;
}

// Its lowest byte is a short text's length.
std::uint64_t key_of(std::string_view text) {
  if (text.size() > kLongestInKey) return std::hash<std::string_view>{}(text) | 0xFFU;
  return first_bytes(text, kLongestInKey) | text.size();
}

}  // namespace

Vocabulary::Vocabulary(Bare /*tag*/) : slots_(1024) {}

Vocabulary::Vocabulary() : Vocabulary(Bare{}) {
  find_or_add("<unk>");
  find_or_add("<eos>");
}

// The high bits of a product with 2^64 over the golden ratio depend on all bits of the other factor.
std::size_t Vocabulary::home_of(std::uint64_t key) const {
  return (key ^ key >> 29U) * 0x9E3779B97F4A7C15U >> (std::countl_zero(slots_.size()) + 1);
}

std::size_t Vocabulary::slot_of(std::uint64_t key, std::string_view text) const {
  for (std::size_t place = home_of(key);; place = (place + 1) & (slots_.size() - 1)) {
    const Slot& slot = slots_[place];
    if (slot.id == kUnseen || (slot.key == key && (text.size() <= kLongestInKey || token(slot.id) == text)))
      return place;
  }
}

void Vocabulary::make_room(Index tokens) {
  if (4 * tokens <= 3 * std::ssize(slots_)) return;
  const auto size = std::bit_ceil(static_cast<std::size_t>(divide_up(4 * tokens, 3)));
  for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
    if (slot.id == kUnseen) continue;
    std::size_t place = home_of(slot.key);
    while (slots_[place].id != kUnseen) place = (place + 1) & (size - 1);
    slots_[place] = slot;
  }
}

void Vocabulary::prefetch(std::string_view text) const { __builtin_prefetch(&slots_[home_of(key_of(text))]); }

TokenId Vocabulary::find(std::string_view text, TokenId otherwise) const {
  const TokenId id = slots_[slot_of(key_of(text), text)].id;
  return id == kUnseen ? otherwise : id;
}

std::vector<TokenId> Vocabulary::find_all(const Vocabulary& other, TokenId otherwise) const {
  std::vector<TokenId> ids(other.size());
  for (Index id = 0; id < other.size(); ++id) {
    if (id + kTokensAhead < other.size()) prefetch(other.token(id + kTokensAhead));
    ids[id] = find(other.token(id), otherwise);
  }
  return ids;
}

TokenId Vocabulary::find_or_add(std::string_view text) {
  const std::uint64_t key = key_of(text);
  Slot& slot = slots_[slot_of(key, text)];
  if (slot.id != kUnseen) return slot.id;
  if (size() == kMostTokens) throw UsageError("the text has more than {} different tokens", kMostTokens);
  const auto added = static_cast<TokenId>(size());
  slot = {key, added};
  starts_.push_back((bytes_ += text).size());
  make_room(size());
  return added;
}

void Vocabulary::add_by_count(const Vocabulary& seen, std::span<const Index> counts, Index fewest,
                              std::optional<Index> most) {
  // With all that most comparisons need, since they would otherwise wait for memory.
  struct Entry {
    Index count;
    std::uint64_t beginning;
    std::string_view token;
  };
  std::vector<Entry> kept;
  kept.reserve(seen.size());
  for (Index id = 0; id < seen.size(); ++id) {
    if (counts[id] >= fewest) kept.push_back({counts[id], first_bytes(seen.token(id), 8), seen.token(id)});
  }
  std::sort(kept.begin(), kept.end(), [](const Entry& a, const Entry& b) {
    return std::tie(b.count, a.beginning, a.token) < std::tie(a.count, b.beginning, b.token);
  });
  make_room(std::min(std::ssize(kept), most.value_or(kMostTokens)));
  for (Index rank = 0; rank < std::ssize(kept) && size() < most.value_or(kMostTokens); ++rank) {
    if (rank + 2 * kTokensAhead < std::ssize(kept)) {
      __builtin_prefetch(kept[rank + 2 * kTokensAhead].token.data());
      prefetch(kept[rank + kTokensAhead].token);
    }
    find_or_add(kept[rank].token);
  }
}

}  // namespace congru
