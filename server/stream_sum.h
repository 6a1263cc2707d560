#pragma once

#include <map>
#include <optional>

#include "comm/messages/tree_sum.h"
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
  StreamSum(Shard& shard, const Job& job, PieceId stream);

  void begin(const SumScope& sum);
  // All dense pieces can share one `scratch`.
  void add(Range slices, const Term& term, Dense& scratch);
  // After the last term. It returns whether the stream is a dense piece, and has a sum.
  bool finish();

 private:
  std::optional<RowTreeSum::Rows> rows_in_place(const Term& term);
  void add_rows(Range slices, const Term& term);

  Shard& shard_;
  PieceId id_;
  const Piece& piece_;
  Wire wire_;
  std::optional<DenseTreeSum> dense_;
  std::optional<RowTreeSum> rows_;
  std::optional<RowSparse> unpacked_;
  std::vector<Index> joined_ids_;
};

}  // namespace congru
