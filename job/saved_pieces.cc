#include "job/saved_pieces.h"

#include <array>

#include "base/error.h"

namespace congru {

NamedShape saved_tensor(const Layout& layout, PieceId piece, int slot) {
  constexpr std::array<const char*, kMostSlots> kSlots{"weights", "moment1", "moment2"};
  const Piece& cut = layout.piece(piece);
  return {fmt::format("{}/{}/{}", layout.parameter(cut).name, kSlots.at(slot), cut.part),
          {cut.rows, cut.cols}};
}

SavedPieces::SavedPieces(const Layout& layout, const std::vector<std::string>& files) : layout_(layout) {
  for (const std::string& path : files) {
    for (const auto& tensor : files_.emplace_back(path).tensors()) {
      file_of_tensor_[tensor.first] = files_.size() - 1;
    }
  }
}

void SavedPieces::read(PieceId piece, int slot, Index first, std::span<float> values) const {
  const auto [name, shape] = saved_tensor(layout_, piece, slot);
  const auto found = file_of_tensor_.find(name);
  if (found == file_of_tensor_.end() || files_[found->second].tensors().at(name).shape != shape) {
    throw Error("the checkpoint is of another model: it lacks {} as {} x {}", name, shape[0], shape[1]);
  }
  files_[found->second].read(name, first, values);
}

}  // namespace congru
