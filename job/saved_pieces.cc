#include "job/saved_pieces.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "job/loading.h"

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

SavedPieces::SavedPieces(const Layout& layout, const std::vector<std::string>& files,
                         std::span<const ParameterId> misfits)
    : layout_(layout) {
  for (const std::string& path : files) {
    for (const auto& tensor : files_.emplace_back(path).tensors())
      tensors_[without_compiler_prefix(tensor.first)] = {files_.size() - 1, tensor.first};
  }
  for (const ParameterSpec& spec : layout.model_info().parameters) cuts_.push_back(cut_of(spec));
  for (const ParameterId id : misfits) cuts_.at(id) = {};
}

// A dense parameter's pieces have one row each. Where a table's do too, both ways to read it agree.
SavedPieces::Cut SavedPieces::cut_of(const ParameterSpec& spec) const {
  Cut cut;
  bool has_its_width = true;
  for (; find(tensor_name(spec, kWeightSlot, cut.pieces)).file != nullptr; ++cut.pieces) {
    const Shape& shape = find(tensor_name(spec, kWeightSlot, cut.pieces)).shape();
    const bool sound = shape.size() == 2 && shape[1] > 0;
    if (sound) cut.rows += shape[0];
    has_its_width &= sound && shape[1] == spec.cols();
    cut.starts.push_back(cut.starts.back() + (sound ? shape[1] : 0));
  }
  cut.by_rows = has_its_width || cut.rows != cut.pieces || cut.starts.back() % spec.cols() != 0;
  if (!cut.by_rows) cut.rows = cut.starts.back() / spec.cols();
  if (!spec.by_rows() && cut.starts.back() == spec.size() && cut.rows == cut.pieces) cut.by_rows = false;
  return cut;
}

SavedPieces::Tensor SavedPieces::find(const std::string& name) const {
  const auto found = tensors_.find(without_compiler_prefix(name));
  return found == tensors_.end() ? Tensor{} : Tensor{&files_[found->second.first], &found->second.second};
}

Index SavedPieces::rows_of(PieceId id) const {
  const Piece& piece = layout_.piece(id);
  const Cut& saved = cuts_[piece.parameter];
  if (!layout_.parameter(piece).by_rows()) return saved.pieces > 0 ? piece.rows : 0;
  const Index from_its_first = std::max<Index>(saved.rows - piece.part, 0);
  return std::min(piece.rows, divide_up(from_its_first, layout_.pieces_of(piece.parameter).count));
}

SavedPieces::Tensor SavedPieces::find(const std::string& name, Index rows, Index cols) const {
  const Tensor tensor = find(name);
  if (tensor.file == nullptr || tensor.shape() != Shape{rows, cols})
    throw Error("the checkpoint belongs to a different model: it has no tensor {} of shape {} x {}", name,
                rows, cols);
  return tensor;
}

void SavedPieces::read(PieceId piece, int slot, Index first, std::span<float> values) const {
  const ParameterId id = layout_.piece(piece).parameter;
  const ParameterSpec& spec = layout_.parameter(id);
  const Cut& saved = cuts_[id];
  if (saved.pieces > 0 && (spec.by_rows() ? saved.rows > spec.rows() : saved.rows != spec.rows()))
    throw Error(
        "the checkpoint belongs to a different model: its parameter {} does not have the shape {} x {}",
        spec.name, spec.rows(), spec.cols());
  if (!spec.by_rows() && !saved.by_rows)
    return read_dense(id, slot, layout_.piece(piece).first + first, values);
  const bool is_recut = !spec.by_rows() || !saved.by_rows || saved.rows < spec.rows() ||
                        saved.pieces != layout_.pieces_of(id).count;
  if (saved.rows > 0 && is_recut) return read_recut(piece, slot, first, values);
  const auto [name, shape] = saved_tensor(layout_, piece, slot);
  find(name, shape[0], shape[1]).read(first, values);
}

void SavedPieces::read_dense(ParameterId id, int slot, Index element, std::span<float> values) const {
  const std::vector<Index>& starts = cuts_[id].starts;
  while (!values.empty()) {
    const Index part = std::ranges::upper_bound(starts, element) - starts.begin() - 1;
    const Range run = chunk(starts[part + 1], element, std::ssize(values));
    find(tensor_name(layout_.parameter(id), slot, part), 1, starts[part + 1] - starts[part])
        .read(element - starts[part], values.first(run.count));
    element = run.end();
    values = values.subspan(run.count);
  }
}

// It was saved in other pieces, or with fewer rows. So each row is read by itself.
void SavedPieces::read_recut(PieceId id, int slot, Index first, std::span<float> values) const {
  const Piece& piece = layout_.piece(id);
  const ParameterSpec& spec = layout_.parameter(piece);
  const Cut& saved = cuts_[piece.parameter];
  const Index cols = slot == kWeightSlot ? spec.cols() : spec.moment_cols();
  std::vector<Tensor> tensors(saved.pieces);
  for (first += spec.by_rows() ? 0 : piece.first; !values.empty();) {
    const Index row = spec.by_rows() ? layout_.first_element(piece, first / cols) / piece.cols : first / cols;
    if (row >= saved.rows)
      throw Error("the checkpoint belongs to a different model: its parameter {} has only {} rows", spec.name,
                  saved.rows);
    const Range run = chunk(cols, first % cols, std::ssize(values));
    if (saved.by_rows) {
      const Index part = row % saved.pieces;
      if (tensors[part].file == nullptr)
        tensors[part] = find(tensor_name(spec, slot, part), divide_up(saved.rows - part, saved.pieces), cols);
      tensors[part].read(row / saved.pieces * cols + run.first, values.first(run.count));
    } else {
      read_dense(piece.parameter, slot, row * cols + run.first, values.first(run.count));
    }
    first += run.count;
    values = values.subspan(run.count);
  }
}

}  // namespace congru
