#pragma once

#include <functional>
#include <optional>

#include "saves/mapped_shard.h"

namespace congru {

// For each shard that wrote a checkpoint, its whole file and then any deltas.
using MappedChains = std::vector<std::vector<const MappedShard*>>;

// One parameter's weights at one step, as a matrix. Any number of threads may read it.
class SavedValues {
 public:
  // Rows that lie together. A later delta may have replaced some.
  struct Block {
    Range rows;
    Index part = 0;
    Index link = 0;
  };
  // It is told how many bytes were read since the call before.
  using OnRead = std::function<void(Index bytes)>;

  virtual ~SavedValues() = default;

  // In a table for any id, one without a row reads as zeros. Other parameters must have these rows.
  virtual void gather(Ids ids, Matrix out) const = 0;
  // In parts of about `each`, ascending.
  virtual void each_id(Index each, const std::function<void(Ids)>& visit) const = 0;
  // From the values themselves: what a file adds to the digest of those before it in its chain.
  virtual Digest digest_in(const MappedShard& file, const OnRead& on_read) const = 0;

  // Together they have every row.
  virtual std::vector<Block> blocks(Index most_rows) const = 0;
  // They may be put into `room`.
  virtual ConstMatrix values_of(const Block& block, std::vector<float>& room) const = 0;
  // Nothing, if that row is replaced or dropped.
  virtual std::optional<Index> id_in(const Block& block, Index row) const = 0;
};

// The files must outlive these. Files that lack part of the parameter are a DamagedSave.
std::unique_ptr<SavedValues> saved_dense(const std::string& name, const SavedParameter& parameter,
                                         const MappedChains& chains);
std::unique_ptr<SavedValues> saved_table(const std::string& name, const SavedParameter& parameter,
                                         const MappedChains& chains);

// For a parameter whose ids count from 0.
void each_row_number(Index rows, Index each, const std::function<void(Ids)>& visit);

}  // namespace congru
