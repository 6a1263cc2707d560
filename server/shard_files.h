#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/shard.h"

namespace congru {

// Parts of a table, which wait in a file if the table may be larger than memory.
class KeptRows {
 public:
  explicit KeptRows(const std::string& spill_folder);

  void add(SavedRows rows);
  void each(const std::function<void(const SavedRows&)>& visit) const;

 private:
  std::vector<SavedRows> parts_;
  std::shared_ptr<File> file_;
  std::vector<std::pair<std::size_t, std::size_t>>
      sizes_;  // Of the ids and the weights of each part in the file.
};

// The weights that a save does not have: all of a parameter that the store has gained since, and the new rows
// of a table that has grown.
struct UnsavedWeights {
  std::map<PieceId, std::vector<float>> dense;
  std::map<ParameterId, KeptRows> rows;
};
UnsavedWeights unsaved_weights(Shard& shard, const SavedFiles& files, const Loading& loading = {});

// From the files of a checkpoint that any number of shards wrote. The unsaved weights have no optimizer
// state.
void load_shard(Shard& shard, const SavedFiles& files, const UnsavedWeights& unsaved = {},
                const Loading& loading = {});

}  // namespace congru
