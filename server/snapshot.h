#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/shard.h"

namespace congru {

// Writes a shard to a safetensors file as it is now, while later updates go on. The file is written in
// blocks, in order. Before an update changes what is still unwritten, the old values are copied: a dense
// block whole, and of a table only the rows that change. An update waits while its copies would exceed
// `most_bytes`.
//
// A GPU's memory is for its own thread alone, so a shard there is copied or written before the constructor
// returns. Tables for any id are written by then too, since their rows come and go.
class Snapshot {
 public:
  // The shard must be between two updates, and outlive this.
  Snapshot(Shard& shard, Path path, Index most_bytes, bool only_finite = true);
  Snapshot(const Snapshot&) = delete;
  ~Snapshot();

  // For one thread, which may be another than the shard's. It returns false once the file is whole. A value
  // that is not finite is an Error, unless the constructor allowed it.
  bool write_next();
  // Once the file is whole.
  const std::string& checksum() const { return checksum_; }

  Index blocks_written() const { return next_block_; }
  // The most that the copies have taken at once. For the shard's thread.
  Index peak_bytes() const { return peak_bytes_; }

 private:
  struct OldRow {
    Index row = 0;  // In its block.
    std::unique_ptr<float[]> values;
  };
  // Some consecutive rows of one slot of a piece.
  struct Block {
    PieceId piece = 0;
    ConstMatrix live;
    std::vector<float> old_values;  // All of them, or none.
    std::vector<OldRow> old_rows;
  };
  // Where a piece of a table has its blocks.
  struct TablePiece {
    Index first_block = 0;
    Index blocks_each_slot = 0;
    std::vector<bool> changed;  // By row. The old values of these are copied already, or written.
  };

  void write_id_tables(std::span<const IdTable* const> tables) noexcept;
  void add_blocks(PieceId piece);
  std::unique_lock<std::mutex> before_update();
  // Waits until `bytes_needed()` more fit, or all is written. It returns with `mutex_` held.
  template <class BytesNeeded>
  std::unique_lock<std::mutex> wait_for_room(const BytesNeeded& bytes_needed);
  void copy_blocks_before(Index end);
  void copy_rows(ParameterId table);
  Index bytes_of_changing_rows();
  // With `writing_` held.
  void write_block() noexcept;
  void read(const Block& block, std::vector<float>& values) const;

  Shard& shard_;
  Path path_;
  Index most_bytes_;
  bool only_finite_;
  std::vector<NamedShape> tensors_;
  std::vector<TablePiece> table_pieces_;  // By piece.
  std::vector<Index> bytes_before_{0};    // By block, and then the total.
  Index dense_blocks_ = 0;                // They come first, since every update changes them.
  bool dense_copied_ = false;
  Index peak_bytes_ = 0;

  std::mutex mutex_;  // Guards the live values of unwritten blocks, and the next three.
  std::vector<Block> blocks_;
  std::atomic<Index> next_block_ = 0;
  Index bytes_ = 0;  // Of the copies.

  std::mutex writing_;  // Guards the rest. It is taken before `mutex_`.
  std::optional<SafetensorsWriter> file_;
  std::vector<float> values_;
  std::exception_ptr error_;
  std::string checksum_;
};

}  // namespace congru
