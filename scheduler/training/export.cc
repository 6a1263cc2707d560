#include "scheduler/training/export.h"

#include <algorithm>

#include "job/saved_pieces.h"

namespace congru {
namespace {

void export_dense(const Layout& layout, ParameterId id, const SavedPieces& saved, const WeightSink& sink) {
  const Range pieces = layout.pieces_of(id);
  std::vector<float> values;
  for (PieceId piece = pieces.first; piece < pieces.end(); ++piece) {
    values.resize(layout.piece(piece).size());
    saved.read(piece, kWeightSlot, 0, values);
    sink(id, values);
  }
}

// Reads the same few rows of every piece, and deals them back into the order of their ids.
void export_table(const Layout& layout, ParameterId id, const SavedPieces& saved, const WeightSink& sink) {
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
    sink(id, ordered);
  }
}

}  // namespace

void stream_weights(const ModelInfo& model_info, const std::vector<std::string>& checkpoint_files,
                    const WeightSink& sink) {
  const Layout layout(model_info, std::max<Index>(1, std::ssize(checkpoint_files)));  // As it was saved.
  const SavedPieces saved(layout, checkpoint_files);
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const ParameterSpec& spec = layout.parameter(id);
    if (spec.exported()) (spec.by_rows() ? export_table : export_dense)(layout, id, saved, sink);
  }
}

void export_model(const ModelInfo& model_info, const std::vector<std::string>& checkpoint_files,
                  ExportedSteps steps, const Path& path) {
  std::vector<NamedShape> tensors;
  for (const ParameterSpec& spec : model_info.parameters) {
    if (spec.exported()) tensors.push_back({spec.name, spec.shape});
  }
  Metadata metadata{{kStepMetadata, std::to_string(steps.weights)}};
  if (steps.last != steps.weights) metadata[kLastStepMetadata] = std::to_string(steps.last);
  SafetensorsWriter writer(path, tensors, metadata);
  stream_weights(model_info, checkpoint_files,
                 [&](ParameterId /*id*/, std::span<const float> values) { writer.write(values); });
  writer.finish();
}

}  // namespace congru
