#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "ops/safetensors.h"

// One shard's part of a checkpoint: a safetensors file whose last tensor has a checksum for each block of the
// others. So a reader checks just what it reads.

namespace congru {

class DamagedSave : public Error {
 public:
  using Error::Error;
};

// The parts of a parameter that a shard file has tensors for, each named PARAMETER/FIELD/PIECE.
constexpr std::array<std::string_view, 3> kSlotFields{"weights", "moment1", "moment2"};
// Of a table for any id: its rows, or the ids that are waiting for one.
struct IdFields {
  std::string_view ids;
  std::string_view last_steps;
  std::span<const std::string_view> values;
};
constexpr std::array<std::string_view, 1> kCountFields{"counts"};
constexpr IdFields kRowFields{"ids", "last_steps", kSlotFields};
constexpr IdFields kWaitingFields{"waiting_ids", "waiting_last_steps", kCountFields};

std::string tensor_name(std::string_view parameter, std::string_view field, Index piece);

// It writes the file once and in order, under its own name, and removes it again unless it is finished.
class ShardWriter {
 public:
  ShardWriter(const Path& path, std::vector<NamedShape> tensors);
  ShardWriter(const ShardWriter&) = delete;
  ~ShardWriter();

  // The next bytes, in the order of the tensors.
  void write(std::span<const std::byte> bytes);
  // Returns the checksum of the header and the last tensor.
  std::string finish();

 private:
  File file_;
  Checksum checksum_;
  Index bytes_left_ = 0;
  Index bytes_not_flushed_ = 0;
  std::vector<std::byte> open_block_;
  std::vector<std::uint64_t> block_checksums_;
  bool is_finished_ = false;
};

// It reads the files of all formats. Those of formats 1 and 2 have no checksums of their own.
class ShardReader {
 public:
  // What is wrong with the file is a DamagedSave, here and below.
  explicit ShardReader(const Path& path);

  bool is_of_old_format() const { return checksums_ == nullptr; }
  const std::map<std::string, SafetensorsReader::Entry>& tensors() const { return file_.tensors(); }
  // From an element on.
  void read(const SafetensorsReader::Entry& tensor, Index first, std::span<float> values) const;
  void read(const SafetensorsReader::Entry& tensor, Index first, std::span<Index> numbers) const;

  // As ShardWriter::finish. It reads none of the values.
  std::string checksum() const;
  void check_every_block() const;

 private:
  void read(const SafetensorsReader::Entry& tensor, ElementType type, Index first,
            std::span<std::byte> bytes) const;
  // `offset` is in the file.
  void read_checked(Index offset, std::span<std::byte> bytes) const;

  SafetensorsReader file_;
  const SafetensorsReader::Entry* checksums_ = nullptr;
};

}  // namespace congru
