#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/batches/array_file.h"
#include "data/text/vocabulary.h"
#include "job/data_form.h"
#include "job/slice.h"

namespace congru {

using Tokens = std::span<const TokenId>;

struct Example {
  Tokens input;
  Tokens target;
};

// As a model meets it: one prediction for each token of the target, and neither side longer than `length`. A
// kind's own target stays whole.
Example posed(ExampleForm form, Example stored, Index length = std::numeric_limits<Index>::max());

// Examples are two array files with one stem: the ids, and where each side ends among them.
Path examples_stem(const Path& token_folder, Split split);

class ExampleWriter {
 public:
  explicit ExampleWriter(const Path& stem);

  void add(Example example);
  Index size() const { return ends_.size() / 2; }
  // Returns their checksum.
  std::string finish() { return ids_.finish() + ends_.finish(); }

 private:
  ArrayWriter<TokenId> ids_;
  ArrayWriter<Index> ends_;
};

class Examples {
 public:
  explicit Examples(const Path& stem);
  static bool exist(const Path& stem);
  static void remove(const Path& stem);

  Index size() const { return std::ssize(ends_.values()) / 2; }
  Example operator[](Index number) const;
  // Calls `visit` with each number and example, and holds few in memory.
  template <class Visit>
  void each(const Visit& visit) const {
    constexpr Index kExamplesHeld = 1 << 16;
    for (Index number = 0; number < size(); ++number) {
      visit(number, (*this)[number]);
      if ((number + 1) % kExamplesHeld == 0) drop_pages();
    }
  }

 private:
  void drop_pages() const;

  MappedArray<TokenId> ids_;
  MappedArray<Index> ends_;
};

// Examples that are scored or answered together. Those of a group are of similar length, and fill a few
// thousand padded tokens, or are one alone.
class LengthGroups {
 public:
  explicit LengthGroups(std::span<const Example> examples);

  Index size() const { return std::ssize(starts_) - 1; }
  // Places among the examples.
  Ids operator[](Index group) const {
    return Ids(order_).subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }
  // The most that one has, and the longest side of all.
  Index padded_tokens() const { return padded_tokens_; }
  Index longest() const { return longest_; }

 private:
  std::vector<Index> order_;
  std::vector<Index> starts_{0};
  Index padded_tokens_ = 0;
  Index longest_ = 0;
};

// Uncut, for evaluation.
std::vector<Example> all_posed(ExampleForm form, const Examples& examples);

}  // namespace congru
