#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/layout.h"
#include "ops/safetensors.h"

namespace congru {

// A piece's weights are slot 0, and the optimizer's moments follow.
constexpr int kWeightSlot = 0;
constexpr int kMostSlots = 3;

// The tensor of a shard file that holds one slot of a piece.
NamedShape saved_tensor(const Layout& layout, PieceId piece, int slot);

// The pieces in a checkpoint's shard files, however they were cut, and divided among the files. A table may
// have been saved as a dense parameter, or the other way round.
class SavedPieces {
 public:
  SavedPieces(const Layout& layout, const std::vector<std::string>& files,
              std::span<const ParameterId> misfits = {});

  // Of the piece's rows, the first this many are saved. They are fewer than all if its table has grown since,
  // and none if its parameter is new.
  Index rows_of(PieceId piece) const;
  void read(PieceId piece, int slot, Index first, std::span<float> values) const;
  const std::vector<SafetensorsReader>& files() const { return files_; }

 private:
  // A parameter as it was saved.
  struct Cut {
    Index pieces = 0;
    Index rows = 0;
    bool by_rows = true;
    std::vector<Index> starts{0};  // Of a dense one: each piece's first element, and then the size.
  };

  struct Tensor {
    const SafetensorsReader* file = nullptr;
    const std::string* name = nullptr;

    const Shape& shape() const { return file->tensors().at(*name).shape; }
    void read(Index first, std::span<float> values) const { file->read(*name, first, values); }
  };

  Cut cut_of(const ParameterSpec& spec) const;
  Tensor find(const std::string& name) const;
  Tensor find(const std::string& name, Index rows, Index cols) const;
  void read_dense(ParameterId id, int slot, Index element, std::span<float> values) const;
  void read_recut(PieceId piece, int slot, Index first, std::span<float> values) const;

  const Layout& layout_;
  std::vector<SafetensorsReader> files_;
  std::map<std::string, std::pair<std::size_t, std::string>>
      tensors_;            // By today's name: the file, and the name there.
  std::vector<Cut> cuts_;  // By parameter.
};

}  // namespace congru
