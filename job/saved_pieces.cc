#include "job/saved_pieces.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace congru {

namespace {

std::string tensor_name(const ParameterSpec& spec, int slot, Index part) {
  constexpr std::array<const char*, kMostSlots> kSlots{"weights", "moment1", "moment2"};
  return fmt::format("{}/{}/{}", spec.name, kSlots.at(slot), part);
}

Error lacking(const std::string& tensor, Index rows, Index cols) {
  return Error("the checkpoint is of another model: it lacks {} as {} x {}", tensor, rows, cols);
}

}  // namespace

NamedShape saved_tensor(const Layout& layout, PieceId piece, int slot) {
  const Piece& cut = layout.piece(piece);
  const ParameterSpec& spec = layout.parameter(cut);
  return {tensor_name(spec, slot, cut.part),
          {cut.rows, slot != kWeightSlot && spec.by_rows() ? spec.moment_cols() : cut.cols}};
}

SavedPieces::SavedPieces(const Layout& layout, const std::vector<std::string>& files) : layout_(layout) {
  for (const std::string& path : files) {
    for (const auto& tensor : files_.emplace_back(path).tensors()) {
      file_of_tensor_[tensor.first] = files_.size() - 1;
    }
  }
  for (const ParameterSpec& spec : layout.model_info().parameters) {
    for (Cut& cut = cuts_.emplace_back();; ++cut.pieces) {
      const std::string name = tensor_name(spec, kWeightSlot, cut.pieces);
      const SafetensorsReader* const file = file_with(name);
      if (!file) break;
      const auto& shape = file->tensors().at(name).shape;
      if (shape.size() == 2 && shape[1] > 0) cut.rows += shape[0];
    }
  }
}

const SafetensorsReader* SavedPieces::file_with(const std::string& tensor) const {
  const auto found = file_of_tensor_.find(tensor);
  return found == file_of_tensor_.end() ? nullptr : &files_[found->second];
}

Index SavedPieces::rows_of(PieceId id) const {
  const Piece& piece = layout_.piece(id);
  const Cut& saved = cuts_[piece.parameter];
  if (!layout_.parameter(piece).by_rows()) return saved.pieces > 0 ? piece.rows : 0;
  const Index from_its_first = std::max<Index>(saved.rows - piece.part, 0);
  return std::min(piece.rows, divide_up(from_its_first, layout_.pieces_of(piece.parameter).count));
}

void SavedPieces::read(PieceId piece, int slot, Index first, std::span<float> values) const {
  const ParameterId id = layout_.piece(piece).parameter;
  if (const ParameterSpec& spec = layout_.parameter(id);
      spec.by_rows() && cuts_[id].rows > 0 && cuts_[id].rows < spec.rows())
    return read_grown(piece, slot, first, values);
  const auto [name, shape] = saved_tensor(layout_, piece, slot);
  const SafetensorsReader* const file = file_with(name);
  if (!file || file->tensors().at(name).shape != shape) throw lacking(name, shape[0], shape[1]);
  file->read(name, first, values);
}

// A smaller table may have been cut into fewer pieces, so neighbouring rows come from different ones.
void SavedPieces::read_grown(PieceId id, int slot, Index first, std::span<float> values) const {
  const Piece& piece = layout_.piece(id);
  const Cut& saved = cuts_[piece.parameter];
  const Index cols = saved_tensor(layout_, id, slot).shape[1];
  while (!values.empty()) {
    const Index row = layout_.first_element(piece, first / cols) / piece.cols;
    const Index place = row / saved.pieces;
    const std::string name = tensor_name(layout_.parameter(piece), slot, row % saved.pieces);
    const SafetensorsReader* const file = file_with(name);
    const std::vector<Index> shape{divide_up(saved.rows - row % saved.pieces, saved.pieces), cols};
    if (!file || row >= saved.rows || file->tensors().at(name).shape != shape)
      throw lacking(name, place + 1, cols);
    const Range run = chunk(cols, first % cols, std::ssize(values));
    file->read(name, place * cols + run.first, values.first(run.count));
    first += run.count;
    values = values.subspan(run.count);
  }
}

}  // namespace congru
