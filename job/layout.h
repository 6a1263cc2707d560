#pragma once

#include <vector>

#include "base/divisor.h"
#include "job/model_info.h"

namespace congru {

// A place in Layout::pieces.
using PieceId = Index;

// A part of a parameter. Of a dense one it is the elements from `first` on, as one row. Of a table it is the
// rows whose id leaves the remainder `part` when divided by the number of the table's pieces. Of a
// table for any id it is those whose hash does, and it has no fixed rows.
struct Piece {
  ParameterId parameter = 0;
  Index part = 0;
  Index first = 0;
  Index rows = 0;
  Index cols = 0;
  Index shard = 0;

  Index size() const { return rows * cols; }
};

// SplitMix64's mixing. No two ids have the same hash.
constexpr std::uint64_t hash_of_id(Index id) {
  auto bits = static_cast<std::uint64_t>(id);
  bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27U) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31U;
}

// Where a table has each row.
struct TableCut {
  PieceId first_piece = 0;
  Divisor pieces;
  bool any_id = false;

  PieceId piece_of(Index row) const {
    return first_piece + static_cast<Index>(pieces.divide(any_id ? hash_of_id(row) : row).remainder);
  }
  Index place_in_piece(Index row) const { return static_cast<Index>(pieces.divide(row).quotient); }
};

// The cut of the parameters into pieces, which gives each shard an equal share of the dense weights and of
// each table's rows. No result depends on it, and a checkpoint of any cut can be loaded into any other.
class Layout {
 public:
  static constexpr Index kDensePieceFloats = 1 << 17;  // At most.
  // A dense parameter is cut only at multiples of this, and its squares are summed in blocks of this size.
  static constexpr Index kBlockFloats = 1024;

  // The model info must outlive this.
  explicit Layout(const ModelInfo& model_info, Index shards = 1);

  Index shards() const { return shards_; }
  // Ascending.
  std::vector<PieceId> pieces_of_shard(Index shard) const;
  bool has_part_of(Index shard, ParameterId parameter) const;

  const ModelInfo& model_info() const { return *model_info_; }
  Index parameter_count() const { return std::ssize(ranges_); }
  const ParameterSpec& parameter(ParameterId id) const { return model_info_->parameters.at(id); }
  const ParameterSpec& parameter(const Piece& piece) const { return parameter(piece.parameter); }

  Index piece_count() const { return std::ssize(pieces_); }
  const Piece& piece(PieceId id) const { return pieces_.at(id); }
  std::vector<PieceId> every_piece() const;
  Range pieces_of(ParameterId id) const { return ranges_.at(id); }

  const TableCut& cut_of(ParameterId table) const { return cuts_[table]; }
  PieceId piece_of_row(ParameterId table, Index row) const { return cuts_[table].piece_of(row); }
  Index place_in_piece(ParameterId table, Index row) const { return cuts_[table].place_in_piece(row); }
  // Where a row of the piece begins among the elements of its parameter.
  Index first_element(const Piece& piece, Index row) const;

 private:
  const ModelInfo* model_info_;
  Index shards_;
  std::vector<Piece> pieces_;
  std::vector<Range> ranges_;
  std::vector<TableCut> cuts_;  // By parameter.
};

}  // namespace congru
