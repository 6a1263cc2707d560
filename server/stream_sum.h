#pragma once

#include <map>
#include <optional>

#include "comm/tree_sum.h"
#include "server/shard.h"

namespace congru {

// What one slice, or one node of several, has pushed of a stream. See Sums.
class Term {
 public:
  // A repeat is dropped.
  void add(Gradient part);
  bool is_whole() const {
    return std::ssize(parts_) == part_count_ && parts_.rbegin()->first + 1 == part_count_;
  }
  const std::map<Index, Gradient>& parts() const { return parts_; }

 private:
  std::map<Index, Gradient> parts_;
  Index part_count_ = -1;  // Once the last one has come.
};

// Adds a stream's terms, in the order of their slices, and leaves the sum in the shard.
class StreamSum {
 public:
  // Memory to unpack a term into, which all streams share.
  struct Scratch {
    Dense values;
    std::vector<Index> ids;
    std::vector<Index> counts;
  };

  StreamSum(Shard& shard, const Job& job, PieceId stream);

  void begin(const SumOf& sum);
  void add(Range slices, const Term& term, Scratch& scratch);
  // After the last term. It returns whether the stream is a dense piece, and has a sum.
  bool finish();

 private:
  void add_rows(Range slices, const Term& term, Scratch& scratch);

  Shard& shard_;
  PieceId id_;
  const Piece& piece_;
  Wire wire_;
  std::optional<DenseTreeSum> dense_;
  std::optional<RowTreeSum> rows_;
};

}  // namespace congru
