#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/checksum.h"
#include "base/file.h"
#include "base/temporary_files.h"

namespace congru {

using Shape = std::vector<Index>;

Index element_count(const Shape& shape);

struct NamedShape {
  std::string name;
  Shape shape;
};

using Metadata = std::map<std::string, std::string>;

// Streams float32 tensors into a file, which appears under its name only when it is whole.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const Path& path, std::span<const NamedShape> tensors, Metadata metadata = {});
  SafetensorsWriter(const SafetensorsWriter&) = delete;

  // The next values, in the order of the tensors.
  void write(std::span<const float> values);
  // Returns the file's checksum.
  std::string finish();

 private:
  void put(std::span<const std::byte> bytes);

  Path path_;
  TemporaryPath draft_path_;
  File draft_;
  Checksum checksum_;
  Index values_left_ = 0;
};

enum class FloatType : std::uint8_t { kF32, kF64, kF16, kBf16 };

// Reads parts of floating-point tensors as float32. A malformed file, or one with other types, is a
// UsageError.
class SafetensorsReader {
 public:
  struct Entry {
    Shape shape;
    Index offset = 0;  // In bytes, from the start of the file.
    FloatType type = FloatType::kF32;
  };

  explicit SafetensorsReader(const Path& path);

  const std::map<std::string, Entry>& tensors() const { return tensors_; }
  const Metadata& metadata() const { return metadata_; }
  void read(const std::string& name, Index first, std::span<float> values) const;

 private:
  File file_;
  std::map<std::string, Entry> tensors_;
  Metadata metadata_;
};

}  // namespace congru
