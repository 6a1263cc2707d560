#pragma once

#include <vector>

#include "job/model_info.h"
#include "job/table_cut.h"

namespace congru {

// A place in Layout::pieces.
using PieceId = Index;

// A part of a parameter. Of a dense one it is the elements from `first` on, as one row. For a table, see
// TableCut.
struct Piece {
  ParameterId parameter = 0;
  Index part = 0;
  Index first = 0;
  Index rows = 0;
  Index cols = 0;
  Index shard = 0;

  Index size() const { return rows * cols; }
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
  Index shard_of_row(ParameterId table, Index row) const {
    return pieces_[ranges_[table].first + cuts_[table].part_of(row)].shard;
  }

 private:
  const ModelInfo* model_info_;
  Index shards_;
  std::vector<Piece> pieces_;
  std::vector<Range> ranges_;
  std::vector<TableCut> cuts_;  // By parameter.
};

// Rows travel, and are read and written, in parts of so many.
constexpr Index rows_each_part(Index cols) { return divide_up(Layout::kDensePieceFloats, cols); }

}  // namespace congru
