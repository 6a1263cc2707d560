#include "scheduler/export.h"

#include <algorithm>

#include "comm/saved_pieces.h"

namespace congru {
namespace {

void export_dense(const Layout& layout, ParameterId id, const SavedPieces& saved, SafetensorsWriter& writer) {
  const Range pieces = layout.pieces_of(id);
  std::vector<float> values;
  for (PieceId piece = pieces.first; piece < pieces.end(); ++piece) {
    values.resize(layout.piece(piece).size());
    saved.read(piece, kWeightSlot, 0, values);
    writer.write(values);
  }
}

// Reads the same few rows of every piece, and deals them back into the order of their ids.
void export_table(const Layout& layout, ParameterId id, const SavedPieces& saved, SafetensorsWriter& writer) {
  constexpr Index kFloatsHeld = 1 << 20;
  const ParameterSpec& table = layout.parameter(id);
  const Range pieces = layout.pieces_of(id);
  const Index cols = table.cols();
  const Index rows_each = divide_up(kFloatsHeld, pieces.count * cols);
  std::vector<float> part;
  std::vector<float> ordered;
  for (Index place = 0; place * pieces.count < table.rows(); place += rows_each) {
    ordered.resize(chunk(table.rows(), place * pieces.count, rows_each * pieces.count).count * cols);
    for (Index number = 0; number < pieces.count; ++number) {
      const Range rows = chunk(layout.piece(pieces.first + number).rows, place, rows_each);
      part.resize(rows.count * cols);
      saved.read(pieces.first + number, kWeightSlot, place * cols, part);
      for (Index row = 0; row < rows.count; ++row) {
        std::copy_n(&part[row * cols], cols, &ordered[(row * pieces.count + number) * cols]);
      }
    }
    writer.write(ordered);
  }
}

}  // namespace

void export_model(const Layout& layout, const std::vector<std::string>& checkpoint_files, Index step,
                  const Path& path) {
  std::vector<NamedShape> tensors;
  for (const ParameterSpec& spec : layout.blueprint().parameters) {
    if (spec.trained()) tensors.push_back({spec.name, spec.shape});
  }
  const SavedPieces saved(layout, checkpoint_files);
  SafetensorsWriter writer(path, tensors, {{kStepMetadata, std::to_string(step)}});
  for (const NamedShape& tensor : tensors) {
    const ParameterId id = layout.blueprint().find(tensor.name);
    (layout.parameter(id).by_rows() ? export_table : export_dense)(layout, id, saved, writer);
  }
  writer.finish();
}

}  // namespace congru
