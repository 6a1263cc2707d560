#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"

namespace congru {

using TokenId = std::uint32_t;

constexpr TokenId kUnknown = 0;
constexpr TokenId kEndOfLine = 1;
// A label that training never saw, or a word of a reference that no translation can match.
constexpr TokenId kUnseen = std::numeric_limits<TokenId>::max();

// Numbers tokens in the order in which they were added, after "<unk>" and "<eos>". A token costs its bytes
// and about 32 more, which matters with millions of them.
class Vocabulary {
 public:
  Vocabulary();
  // Without those two, as for labels.
  static Vocabulary bare() { return Vocabulary(Bare{}); }

  // Adds the tokens of `seen` that occur `fewest` times or more, until it has `most`. The most frequent come
  // first, and ties go by bytes.
  void add_by_count(const Vocabulary& seen, std::span<const Index> counts, Index fewest = 1,
                    std::optional<Index> most = {});

  bool operator==(const Vocabulary& other) const {
    return bytes_ == other.bytes_ && starts_ == other.starts_;
  }
  Index size() const { return std::ssize(starts_) - 1; }
  std::string_view token(Index id) const {
    return std::string_view(bytes_).substr(starts_[id], starts_[id + 1] - starts_[id]);
  }
  Index bytes_held() const {
    return static_cast<Index>(bytes_.capacity() + 8 * starts_.capacity() + sizeof(Slot) * slots_.size());
  }
  TokenId find(std::string_view text, TokenId otherwise = kUnknown) const;
  TokenId find_or_add(std::string_view text);
  // Starts fetching what either will read, which in a large vocabulary is most of their time.
  void prefetch(std::string_view text) const;
  // For each of `other`'s ids.
  std::vector<TokenId> find_all(const Vocabulary& other, TokenId otherwise = kUnknown) const;

 private:
  struct Bare {};
  struct [[gnu::packed]] Slot {
    std::uint64_t key =
        0;  // A short token itself, so that finding it reads nothing else; or a long one's hash.
    TokenId id = kUnseen;
  };

  explicit Vocabulary(Bare /*tag*/);
  std::size_t home_of(std::uint64_t key) const;
  std::size_t slot_of(std::uint64_t key, std::string_view text) const;
  void make_room(Index tokens);

  std::string bytes_;
  std::vector<std::size_t> starts_{0};
  std::vector<Slot> slots_;  // An open hash table, at most three quarters full.
};

}  // namespace congru
