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

enum class ElementType : std::uint8_t { kF32, kF64, kF16, kBf16, kI64 };
Index bytes_of(ElementType type);

struct NamedShape {
  std::string name;
  Shape shape;
  ElementType type = ElementType::kF32;

  Index bytes() const { return element_count(shape) * bytes_of(type); }
};

using Metadata = std::map<std::string, std::string>;

// All of a file that comes before the tensors' values.
std::string safetensors_header(std::span<const NamedShape> tensors, Metadata metadata);

// Streams float32 tensors into a file, which appears under its name only when it is whole.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const Path& path, std::span<const NamedShape> tensors, Metadata metadata = {});
  SafetensorsWriter(const SafetensorsWriter&) = delete;

  // The next values, in the order of the tensors.
  void write(std::span<const float> values);
  void finish();

 private:
  Path path_;
  TemporaryPath draft_path_;
  File draft_;
  Index values_left_ = 0;
};

// Reads parts of floating-point tensors as float32. A malformed file, or one with other types, is a
// UsageError.
class SafetensorsReader {
 public:
  struct Entry {
    Shape shape;
    Index offset = 0;  // In bytes, from the start of the file.
    ElementType type = ElementType::kF32;
  };

  enum Types : bool { kFloats, kFloatsAndIntegers };

  explicit SafetensorsReader(const Path& path, Types types = kFloats);

  const File& file() const { return file_; }
  Index header_bytes() const { return header_bytes_; }
  const std::map<std::string, Entry>& tensors() const { return tensors_; }
  const Metadata& metadata() const { return metadata_; }
  void read(const std::string& name, Index first, std::span<float> values) const;

 private:
  File file_;
  Index header_bytes_ = 0;
  std::map<std::string, Entry> tensors_;
  Metadata metadata_;
};

}  // namespace congru
