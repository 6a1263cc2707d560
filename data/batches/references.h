#pragma once

#include <string_view>

#include "data/batches/array_file.h"

// A text for each example of an evaluation, which its scores compare with. They are two array files
// beside the examples: the bytes, and where each text ends among them.

namespace congru {

inline Path reference_bytes(Path stem) { return stem += ".references"; }
inline Path reference_ends(Path stem) { return stem += ".reference-ends"; }

class ReferenceWriter {
 public:
  explicit ReferenceWriter(const Path& stem) : bytes_(reference_bytes(stem)), ends_(reference_ends(stem)) {
    ends_.push_back(0);
  }

  void add(std::string_view text) {
    for (const char byte : text) bytes_.push_back(byte);
    ends_.push_back(bytes_.size());
  }
  // Returns their checksum.
  std::string finish() { return bytes_.finish() + ends_.finish(); }

 private:
  ArrayWriter<char> bytes_;
  ArrayWriter<Index> ends_;
};

class References {
 public:
  explicit References(const Path& stem) : bytes_(reference_bytes(stem)), ends_(reference_ends(stem)) {}

  std::string_view operator[](Index number) const {
    const Index start = ends_.values()[number];
    return {bytes_.values().data() + start, static_cast<std::size_t>(ends_.values()[number + 1] - start)};
  }

 private:
  MappedArray<char> bytes_;
  MappedArray<Index> ends_;
};

}  // namespace congru
