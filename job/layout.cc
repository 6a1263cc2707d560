#include "job/layout.h"

#include <algorithm>
#include <numeric>

namespace congru {
namespace {

constexpr Index kTablePieceFloats = 1 << 20;
// Twelve pieces go evenly onto 2, 3, 4 or 6 servers.
constexpr Index kTablePieceUnit = 12;
constexpr Index kMostTablePieces = 960;

Index table_pieces(const ParameterSpec& table) {
  const Index wanted = round_up(divide_up(table.size(), kTablePieceFloats), kTablePieceUnit);
  return std::min({wanted, kMostTablePieces, table.rows()});
}

}  // namespace

Index Layout::pieces_for(const ParameterSpec& spec) {
  return spec.by_rows() ? table_pieces(spec) : divide_up(spec.size(), kDensePieceFloats);
}

Layout::Layout(const ModelInfo& model_info) : model_info_(&model_info) {
  for (const ParameterSpec& spec : model_info.parameters) {
    const ParameterId id = parameter_count();
    const Index count = pieces_for(spec);
    ranges_.push_back({piece_count(), count});
    for (Index part = 0; part < count; ++part) {
      if (spec.by_rows()) {
        pieces_.push_back({id, part, 0, divide_up(spec.rows() - part, count), spec.cols()});
      } else {
        const Range elements = chunk(spec.size(), part * kDensePieceFloats, kDensePieceFloats);
        pieces_.push_back({id, part, elements.first, 1, elements.count});
      }
    }
  }
}

std::vector<PieceId> Layout::every_piece() const {
  std::vector<PieceId> ids(pieces_.size());
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

Index Layout::first_element(const Piece& piece, Index row) const {
  if (!parameter(piece).by_rows()) return piece.first;
  return (row * ranges_[piece.parameter].count + piece.part) * piece.cols;
}

}  // namespace congru
