#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "ops/safetensors.h"
#include "saves/file_system.h"

// One shard's part of a checkpoint: a safetensors file whose last tensor has a checksum for each block of the
// others. So a reader checks just what it reads.

namespace congru {

class DamagedSave : public Error {
 public:
  using Error::Error;
};

// The parts of a parameter that a shard file has tensors for, each named PARAMETER/FIELD/PIECE.
constexpr std::array<std::string_view, 3> kSlotFields{"weights", "moment1", "moment2"};
// Of the rows that are saved with their ids, which ascend: those of a table for any id, the ids that are
// waiting for one, and in a delta the changed rows of any table.
struct IdFields {
  std::string_view ids;
  std::string_view last_steps;
  std::span<const std::string_view> values;
  std::string_view dropped;  // In a delta.
};
constexpr std::array<std::string_view, 1> kCountFields{"counts"};
constexpr IdFields kRowFields{"ids", "last_steps", kSlotFields, "dropped"};
constexpr IdFields kWaitingFields{"waiting_ids", "waiting_last_steps", kCountFields, "waiting_dropped"};
// The Digest of all the shard's rows of a table, as piece 0.
constexpr std::string_view kDigestField = "digest";
// A key of the metadata, which stands for the tables, pieces and rules that the shard held.
constexpr const char* kShareKey = "share";
// A reader has a bit for each.
constexpr Index kMostDeltas = 32;

std::string tensor_name(std::string_view parameter, std::string_view field, Index piece);

// It writes the file once and in order, under its own name, and removes it again unless it is finished.
class ShardWriter {
 public:
  ShardWriter(const Path& path, std::vector<NamedShape> tensors, Metadata metadata = {});

  // Of the whole file.
  Index size() const { return size_; }
  // The next bytes, in the order of the tensors.
  void write(std::span<const std::byte> bytes);
  // Returns the checksum of the header and the last tensor.
  std::string finish();

 private:
  std::unique_ptr<OutputFile> file_;
  Index size_ = 0;
  Checksum checksum_;
  Index bytes_left_ = 0;
  std::vector<std::byte> open_block_;
  std::vector<std::uint64_t> block_checksums_;
};

// It reads the files of all formats. Those of formats 1 and 2 have no checksums of their own.
class ShardReader {
 public:
  // What is wrong with the file is a DamagedSave, here and below.
  ShardReader(std::shared_ptr<const FileSystem> files, Path path);
  explicit ShardReader(const Path& path) : ShardReader(file_system_of(path), path) {}

  const Path& path() const { return path_; }
  Index size() const { return size_; }
  bool is_of_old_format() const { return checksums_ == nullptr; }
  const std::map<std::string, SafetensorsReader::Entry>& tensors() const { return header_->tensors; }
  const Metadata& metadata() const { return header_->metadata; }
  // Null if it has none.
  const SafetensorsReader::Entry* find(const std::string& name) const;
  // It is opened again when it is next read. A long chain has more files than a process may have open.
  void close() const { file_.reset(); }
  // From an element on.
  void read(const SafetensorsReader::Entry& tensor, Index first, std::span<float> values) const;
  void read(const SafetensorsReader::Entry& tensor, Index first, std::span<Index> numbers) const;

  void read(const SafetensorsReader::Entry& tensor, ElementType type, Index first,
            std::span<std::byte> bytes) const;

  // As ShardWriter::finish. It reads none of the values.
  std::string checksum() const;
  void check_every_block() const;

 private:
  const InputFile& file() const;
  // `offset` is in the file.
  void read_checked(Index offset, std::span<std::byte> bytes) const;

  std::shared_ptr<const FileSystem> files_;
  Path path_;
  mutable std::unique_ptr<InputFile> file_;
  Index size_;
  std::unique_ptr<const SafetensorsHeader> header_;
  const SafetensorsReader::Entry* checksums_;
};

}  // namespace congru
