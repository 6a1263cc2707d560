#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/layout.h"
#include "saves/loading.h"
#include "saves/saved_rows.h"
#include "saves/shard_file.h"

namespace congru {

// The pieces in a checkpoint's shard files, however they were cut, and divided among the files. A table may
// have been saved as a dense parameter, or the other way round.
class SavedPieces {
 public:
  SavedPieces(const Layout& layout, const SavedFiles& files, std::span<const ParameterId> misfits = {});

  // They are fewer than all if a table has grown since, and none if the parameter is new.
  Index rows_of(ParameterId parameter) const { return cuts_[parameter].rows; }
  // Consecutive elements, of a parameter that has fixed rows, without the deltas of a table.
  void read(ParameterId parameter, int slot, Index first, std::span<float> values) const;
  // The first `slots` of the rows in some of the layout's pieces of a table. `parts` ascends. It reads no
  // others if the table was saved in as many pieces. An id comes again for each delta that has it.
  void read_rows(ParameterId table, Ids parts, int slots, const RowsVisitor& visit) const;
  // Likewise the counts of the ids that are waiting for a row.
  void read_waiting(ParameterId table, Ids parts, const RowsVisitor& visit) const;
  // What `read` leaves out.
  void read_deltas(ParameterId parameter, int slots, const RowsVisitor& visit) const;
  // The newest file of the shard that held that share, if one did. See kShareKey.
  std::optional<SavedShard> shard_with(const std::string& share) const;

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

  // Rows that are saved with their ids. Without `parts`, those of all pieces are wanted.
  struct Listed {
    ParameterId table = 0;
    std::optional<Ids> parts;
    const IdFields& fields;
    std::vector<Index> widths;
  };

  bool is_of_old_format() const { return !chains_.empty() && chains_.front().front().is_of_old_format(); }
  std::vector<Index> widths_of(ParameterId parameter, int slots) const;
  Cut cut_of(const ParameterSpec& spec) const;
  TableCut saved_cut(ParameterId table) const;
  Tensor find(const ParameterSpec& spec, std::string_view field, Index piece) const;
  Tensor find(const ParameterSpec& spec, std::string_view field, Index piece, const Shape& shape) const;
  void check_shape(ParameterId parameter) const;
  void read_dense(ParameterId parameter, int slot, Index first, std::span<float> values) const;
  void read_table(ParameterId parameter, int slot, Index first, std::span<float> values) const;
  void read_piece(ParameterId table, Index part, int slots, const RowsVisitor& visit) const;
  void read_whole_rows(ParameterId table, Ids parts, int slots, const RowsVisitor& visit) const;
  void read_listed(const Listed& listed, const ShardReader& file, Index part, const RowsVisitor& visit) const;
  void read_listed(const Listed& listed, const RowsVisitor& visit) const;
  RowsVisitor only_of(ParameterId table, Ids parts, const RowsVisitor& visit) const;

  const Layout& layout_;
  std::vector<std::vector<ShardReader>> chains_;
  std::map<std::string, Tensor> tensors_;  // Of the whole files, and the newest of the dense parameters.
  std::vector<Cut> cuts_;                  // By parameter.
};

}  // namespace congru
