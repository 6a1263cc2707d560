#pragma once

#include <cstdint>
#include <vector>

#include "base/divisor.h"
#include "base/index.h"

namespace congru {

// SplitMix64's mixing. No two ids have the same hash.
constexpr std::uint64_t hash_of_id(Index id) {
  auto bits = static_cast<std::uint64_t>(id);
  bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27U) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31U;
}

// Which of its pieces has each row of a table. A table for any id goes by the id's hash. In any other, each
// run of as many ids as there are pieces gives one row to every piece: in a shuffled order, which begins
// where the run's hash says. So no pattern of ids crowds a piece. Saves depend on all this.
class TableCut {
 public:
  struct Place {
    Index part = 0;
    Index place = 0;  // In that piece.
  };

  // With 0 rows, it is for any id. Unless it `shuffles`, each run is dealt in order, as in formats 1 and 2.
  TableCut(Index rows, Index pieces, bool shuffles = true);
  bool operator==(const TableCut& other) const {
    return rows_ == other.rows_ && pieces_ == other.pieces_ && shuffled_runs_ == other.shuffled_runs_;
  }

  Index pieces() const { return pieces_; }
  Index part_of(Index id) const {
    return rows_ == 0 ? static_cast<Index>(divisor_.divide(hash_of_id(id)).remainder) : locate(id).part;
  }

  // For fixed rows.
  Index rows_in(Index part) const { return (rows_ - part + pieces_ - 1) / pieces_; }
  Place locate(Index id) const {
    const auto [quotient, rest] = divisor_.divide(id);
    const auto run = static_cast<Index>(quotient);
    return {run < shuffled_runs_ ? order_[rest + turn_of(run)] : static_cast<Index>(rest), run};
  }
  Index id_at(Index part, Index place) const {
    const Index rest = place < shuffled_runs_ ? rank_of_part_[part] - turn_of(place) : part;
    return place * pieces_ + rest + (rest < 0 ? pieces_ : 0);
  }

 private:
  Index turn_of(Index run) const { return static_cast<Index>((hash_of_id(run) >> 32U) * pieces_ >> 32U); }

  Index rows_;
  Index pieces_;
  Index shuffled_runs_;  // The whole ones, unless there is only one.
  Divisor divisor_;
  std::vector<int> order_;  // The parts by their hashes, twice over.
  std::vector<int> rank_of_part_;
};

}  // namespace congru
