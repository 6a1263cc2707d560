#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "job/layout.h"
#include "saves/saved_rows.h"
#include "saves/shard_file.h"

namespace congru {

// The pieces in a checkpoint's shard files, however they were cut, and divided among the files. A table may
// have been saved as a dense parameter, or the other way round.
class SavedPieces {
 public:
  SavedPieces(const Layout& layout, const std::vector<std::string>& files,
              std::span<const ParameterId> misfits = {});

  // They are fewer than all if a table has grown since, and none if the parameter is new.
  Index rows_of(ParameterId parameter) const { return cuts_[parameter].rows; }
  // Consecutive elements, of a parameter that has fixed rows.
  void read(ParameterId parameter, int slot, Index first, std::span<float> values) const;
  // The first `slots` of the rows in some of the layout's pieces of a table. `parts` ascends. It reads no
  // others if the table was saved in as many pieces.
  void read_rows(ParameterId table, Ids parts, int slots, const RowsVisitor& visit) const;
  // Likewise the counts of the ids that are waiting for a row.
  void read_waiting(ParameterId table, Ids parts, const RowsVisitor& visit) const;

 private:
  // A parameter as it was saved.
  struct Cut {
    Index pieces = 0;
    Index rows = 0;
    bool by_rows = true;
    std::vector<Index> starts{0};  // Of a dense one: each piece's first element, and then the size.
  };

  struct Tensor {
    const ShardReader* file = nullptr;
    const SafetensorsReader::Entry* entry = nullptr;

    void read(Index first, auto&& values) const { file->read(*entry, first, std::span(values)); }
  };

  bool is_of_old_format() const { return !files_.empty() && files_.front().is_of_old_format(); }
  Cut cut_of(const ParameterSpec& spec) const;
  TableCut saved_cut(ParameterId table) const;
  Tensor find(const ParameterSpec& spec, std::string_view field, Index piece) const;
  Tensor find(const ParameterSpec& spec, std::string_view field, Index piece, const Shape& shape) const;
  void check_shape(ParameterId parameter) const;
  void read_dense(ParameterId parameter, int slot, Index first, std::span<float> values) const;
  void read_table(ParameterId parameter, int slot, Index first, std::span<float> values) const;
  void read_piece(ParameterId table, Index part, int slots, const RowsVisitor& visit) const;
  void read_by_id(ParameterId table, Ids parts, const IdFields& fields, const std::vector<Index>& widths,
                  const RowsVisitor& visit) const;
  RowsVisitor only_of(ParameterId table, Ids parts, const RowsVisitor& visit) const;

  const Layout& layout_;
  std::deque<ShardReader> files_;
  std::map<std::string, Tensor> tensors_;
  std::vector<Cut> cuts_;  // By parameter.
};

}  // namespace congru
