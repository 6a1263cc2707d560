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

enum class ElementType : std::uint8_t { kF32, kF64, kF16, kBf16, kI64, kI32, kI16, kI8, kU8, kBool };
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

// Streams tensors into a file, which appears under its name only when it is whole.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const Path& path, std::span<const NamedShape> tensors, Metadata metadata = {});
  SafetensorsWriter(const SafetensorsWriter&) = delete;

  // The next values, in the order of the tensors.
  void write(std::span<const std::byte> bytes);
  void write(std::span<const float> values) { write(std::as_bytes(values)); }
  void finish();

 private:
  Path path_;
  TemporaryPath draft_path_;
  File draft_;
  Index bytes_left_ = 0;
};

// What a file says of its tensors. A malformed one, or one with other types, is a UsageError.
struct SafetensorsHeader {
  struct Entry {
    Shape shape;
    Index offset = 0;  // In bytes, from the start of the file.
    ElementType type = ElementType::kF32;
  };
  enum Types : bool { kFloats, kAnyType };

  SafetensorsHeader(const InputFile& file, Types types);

  Index bytes = 0;
  std::map<std::string, Entry> tensors;
  Metadata metadata;
};

// Reads parts of floating-point tensors as float32.
class SafetensorsReader {
 public:
  using Entry = SafetensorsHeader::Entry;

  explicit SafetensorsReader(const Path& path)
      : file_(File::open(path)), header_(file_, SafetensorsHeader::kFloats) {}

  const std::map<std::string, Entry>& tensors() const { return header_.tensors; }
  const Metadata& metadata() const { return header_.metadata; }
  void read(const std::string& name, Index first, std::span<float> values) const;

 private:
  File file_;
  SafetensorsHeader header_;
};

}  // namespace congru
