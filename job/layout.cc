#include "job/layout.h"

#include <algorithm>
#include <numeric>

namespace congru {
namespace {

constexpr Index kTablePieceFloats = 1 << 20;
// Twelve pieces go evenly onto 2, 3, 4 or 6 servers.
constexpr Index kTablePieceUnit = 12;
constexpr Index kMostTablePieces = 960;

// Each piece drops its own oldest rows, so that no server needs to ask another. With this many rows in each,
// those are very nearly the oldest of the whole table, and a small table is one piece.
Index any_id_pieces(Index max_rows) {
  constexpr Index kMostPieces = 60;
  constexpr Index kFewestRowsEach = 1 << 16;
  const Index fitting =
      max_rows == 0 ? kMostPieces : std::clamp<Index>(max_rows / kFewestRowsEach, 1, kMostPieces);
  return fitting < kTablePieceUnit ? fitting : fitting - fitting % kTablePieceUnit;
}

Index table_pieces(const ParameterSpec& table) {
  if (table.any_id) return any_id_pieces(table.any_id->max_rows);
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
    cuts_.push_back({piece_count(), Divisor(std::max<Index>(1, count)), spec.any_id.has_value()});
    ranges_.push_back({piece_count(), count});
    for (Index part = 0; part < count; ++part) {
      if (spec.by_rows()) {
        pieces_.push_back({id, part, 0, spec.any_id ? 0 : divide_up(spec.rows() - part, count), spec.cols()});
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
