#pragma once

#include <cstring>

#include "ops/bfloat16_rows.h"
#include "saves/loading.h"
#include "saves/schema.h"
#include "saves/shard_file.h"

namespace congru {

// Ids in a file, which aligns them only as it does floats.
struct MappedIds {
  const std::byte* bytes = nullptr;
  Index count = 0;

  const std::byte* address(Index at) const { return bytes + at * sizeof(Index); }
  Index operator[](Index at) const {
    Index id = 0;
    std::memcpy(&id, address(at), sizeof id);
    return id;
  }
};

// Weights in a file.
struct MappedRows {
  const std::byte* bytes = nullptr;
  Index rows = 0;
  Index cols = 0;
  bool is_bf16 = false;

  const std::byte* row(Index at) const {
    return bytes + at * cols * (is_bf16 ? kBfloat16Bytes : kFloatBytes);
  }
  // They may be put into `room`.
  ConstMatrix floats(Range range, std::vector<float>& room) const {
    if (!is_bf16) return {reinterpret_cast<const float*>(row(range.first)), range.count, cols};
    room.resize(range.count * cols);
    unpack_bfloat16(row(range.first), room);
    return {room.data(), range.count, cols};
  }
};

// The weights and ids of a shard file, read in place. What cannot be, in object storage or in an old format,
// is first copied to a temporary file that has no name.
class MappedShard {
 public:
  explicit MappedShard(const ShardReader& file);
  // All of a checkpoint of format 1 or 2, with each parameter as one piece.
  MappedShard(const Schema& schema, const SavedFiles& files);

  // Null or empty if there is none, in these two. One of another type or shape is a DamagedSave.
  MappedRows weights(const std::string& parameter, Index piece, bool is_bf16 = false) const;
  MappedIds ids(const std::string& parameter, std::string_view field, Index piece) const;
  bool has(const std::string& parameter, std::string_view field, Index piece) const {
    return tensors_.contains(tensor_name(parameter, field, piece));
  }
  void drop_pages() const { mapping_->drop_pages(); }

 private:
  class Copy;

  const SafetensorsReader::Entry* find(const std::string& name, ElementType type,
                                       std::size_t dimensions) const;

  std::map<std::string, SafetensorsReader::Entry> tensors_;
  std::unique_ptr<MappedFile> mapping_;
};

}  // namespace congru
