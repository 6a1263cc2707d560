#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/file.h"

struct z_stream_s;

namespace congru {

// Streams a user's file or pipe, and inflates it if it is gzipped. Every failure is a UsageError. zlib's own
// gzread would drop, in silence, whatever follows the last compressed part.
class FileBytes {
 public:
  explicit FileBytes(const Path& path);

  // Returns how many it has read, which is 0 only at the end.
  Index read(std::span<char> out);
  // From 0 to 1. It stays 0 for a pipe.
  double share_read() const {
    return size_ > 0 ? static_cast<double>(taken_) / static_cast<double>(size_) : 0;
  }

 private:
  bool refill();

  File file_;
  Index size_;
  Index taken_ = 0;
  std::vector<char> buffer_;
  std::span<char> unread_;
  std::shared_ptr<z_stream_s> stream_;  // Null for a plain file.
  bool between_parts_ = false;
};

}  // namespace congru
