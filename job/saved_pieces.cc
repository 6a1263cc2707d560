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
      const bool sound = shape.size() == 2 && shape[1] > 0;
      if (sound) cut.rows += shape[0];
      cut.starts.push_back(cut.starts.back() + (sound ? shape[1] : 0));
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

const SafetensorsReader& SavedPieces::file_with(const std::string& tensor, Index rows, Index cols) const {
  const SafetensorsReader* const file = file_with(tensor);
  if (!file || file->tensors().at(tensor).shape != Shape{rows, cols})
    throw Error("the checkpoint belongs to a different model: it has no tensor {} of shape {} x {}", tensor,
                rows, cols);
  return *file;
}

void SavedPieces::read(PieceId piece, int slot, Index first, std::span<float> values) const {
  const ParameterId id = layout_.piece(piece).parameter;
  const ParameterSpec& spec = layout_.parameter(id);
  const Cut& saved = cuts_[id];
  if (!spec.by_rows() && saved.starts.back() == spec.size()) return read_dense(piece, slot, first, values);
  const bool is_recut = saved.rows < spec.rows() || saved.pieces != layout_.pieces_of(id).count;
  if (spec.by_rows() && saved.rows > 0 && saved.rows <= spec.rows() && is_recut)
    return read_recut(piece, slot, first, values);
  const auto [name, shape] = saved_tensor(layout_, piece, slot);
  if (saved.pieces > 0 && (spec.by_rows() ? saved.rows > spec.rows() : saved.starts.back() != spec.size()))
    throw Error(
        "the checkpoint belongs to a different model: its parameter {} does not have the shape {} x {}",
        spec.name, spec.rows(), spec.cols());
  file_with(name, shape[0], shape[1]).read(name, first, values);
}

void SavedPieces::read_dense(PieceId id, int slot, Index first, std::span<float> values) const {
  const Piece& piece = layout_.piece(id);
  const std::vector<Index>& starts = cuts_[piece.parameter].starts;
  for (Index element = piece.first + first; !values.empty();) {
    const Index part = std::ranges::upper_bound(starts, element) - starts.begin() - 1;
    const std::string name = tensor_name(layout_.parameter(piece), slot, part);
    const Range run = chunk(starts[part + 1], element, std::ssize(values));
    file_with(name, 1, starts[part + 1] - starts[part])
        .read(name, element - starts[part], values.first(run.count));
    element = run.end();
    values = values.subspan(run.count);
  }
}

// The table was saved in another number of pieces, or with fewer rows. So each row is read by itself.
void SavedPieces::read_recut(PieceId id, int slot, Index first, std::span<float> values) const {
  const Piece& piece = layout_.piece(id);
  const Cut& saved = cuts_[piece.parameter];
  const Index cols = saved_tensor(layout_, id, slot).shape[1];
  std::vector<std::pair<const SafetensorsReader*, std::string>> tensors(saved.pieces);
  while (!values.empty()) {
    const Index row = layout_.first_element(piece, first / cols) / piece.cols;
    if (row >= saved.rows)
      throw Error("the checkpoint belongs to a different model: its parameter {} has only {} rows",
                  layout_.parameter(piece).name, saved.rows);
    const Index part = row % saved.pieces;
    auto& [file, name] = tensors[part];
    if (file == nullptr) {
      name = tensor_name(layout_.parameter(piece), slot, part);
      file = &file_with(name, divide_up(saved.rows - part, saved.pieces), cols);
    }
    const Range run = chunk(cols, first % cols, std::ssize(values));
    file->read(name, row / saved.pieces * cols + run.first, values.first(run.count));
    first += run.count;
    values = values.subspan(run.count);
  }
}

}  // namespace congru
