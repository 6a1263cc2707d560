#pragma once

#include <span>
#include <vector>

#include "base/checksum.h"
#include "base/file.h"

// A file of raw numbers after a 16-byte header. It is written as a stream and read through a mapping, so it
// never has to fit in memory, and the workers of one host share it.

namespace congru {

void write_array_header(File& file, std::size_t element_bytes);

template <class T>
class ArrayWriter {
 public:
  explicit ArrayWriter(const Path& path) : file_(File::create(path)) { write_array_header(file_, sizeof(T)); }

  void push_back(T value) {
    buffer_.push_back(value);
    ++size_;
    if (buffer_.size() == kBuffered) flush();
  }
  void append(std::span<const T> values) {
    flush();
    write(values);
    size_ += std::ssize(values);
  }
  Index size() const { return size_; }
  // Returns the checksum of the values.
  std::string finish() {
    flush();
    file_.close();
    return checksum_.digest();
  }

 private:
  static constexpr std::size_t kBuffered = 1 << 16;

  void write(std::span<const T> values) {
    file_.write(std::as_bytes(values));
    checksum_.add(std::as_bytes(values));
  }
  void flush() {
    write(buffer_);
    buffer_.clear();
  }

  File file_;
  Checksum checksum_;
  std::vector<T> buffer_;
  Index size_ = 0;
};

class MappedBytes {
 public:
  MappedBytes(const Path& path, std::size_t element_bytes);

  // Without the header.
  std::span<const std::byte> bytes() const;
  void drop_pages() const { mapping_.drop_pages(); }

 private:
  MappedFile mapping_;
};

template <class T>
class MappedArray : public MappedBytes {
 public:
  explicit MappedArray(const Path& path) : MappedBytes(path, sizeof(T)) {}

  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes().data()), bytes().size() / sizeof(T)};
  }
};

}  // namespace congru
