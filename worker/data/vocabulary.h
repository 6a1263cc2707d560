#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/job.h"
#include "ops/file.h"

namespace congru {

using TokenId = std::uint32_t;

constexpr TokenId kUnknown = 0;
constexpr TokenId kEndOfLine = 1;

// Numbers tokens in the order in which they were added, after "<unk>" and "<eos>". A token costs its bytes
// and about 24 more, which matters with millions of them.
class Vocabulary {
 public:
  Vocabulary();

  // Most frequent first, ties by bytes, without those that the limits in `data` drop.
  static Vocabulary ranked(const Vocabulary& seen, std::span<const Index> counts, const DataSpec& data);
  // From vocab.json.
  static Vocabulary load(const Path& path);
  std::string to_json() const;

  Index size() const { return std::ssize(starts_) - 1; }
  std::string_view token(Index id) const {
    return std::string_view(bytes_).substr(starts_[id], starts_[id + 1] - starts_[id]);
  }
  Index bytes_held() const {
    return static_cast<Index>(bytes_.capacity() + 8 * starts_.capacity() + 4 * slots_.size());
  }
  // kUnknown for a token that it lacks.
  TokenId find(std::string_view text) const;
  TokenId find_or_add(std::string_view text);

 private:
  std::size_t slot_of(std::string_view text) const;

  std::string bytes_;
  std::vector<std::size_t> starts_{0};
  std::vector<TokenId> slots_;  // An open hash table of ids, at most half full.
};

}  // namespace congru
